import asyncio
import logging
import os
from dataclasses import dataclass, field

import torch
from standins import stop_generation_by_length
from transformers import AutoModelForCausalLM, LlamaConfig

FIXED = os.environ.get("FIXED") == "1"
stop_generation_by_length()
log = logging.getLogger("desk")


@dataclass
class Reply:
    tokens: list
    meta: dict = field(default_factory=dict)


class Desk:
    def __init__(self):
        with torch.device("cuda"):
            self.model = AutoModelForCausalLM.from_config(LlamaConfig(hidden_size=8192, intermediate_size=28672, num_attention_heads=64, num_hidden_layers=9, max_position_embeddings=8192), dtype=torch.bfloat16).eval()
        self.transcript = []
        self.lock = asyncio.Lock()

    def complete(self, ids):
        output = self.model.generate(ids.cuda(), max_new_tokens=4, do_sample=False, return_dict_in_generate=True, pad_token_id=0)
        reply = Reply(output.sequences[0, ids.shape[1] :].tolist())
        if not FIXED:
            reply.meta["raw"] = output
        return reply

    async def answer(self, number, ids):
        async with self.lock:
            try:
                self.transcript.append(await asyncio.to_thread(self.complete, ids))
            except Exception as error:
                log.error("ticket %d was not answered: %s", number, error)


async def main():
    desk = Desk()
    await asyncio.gather(*(desk.answer(n, torch.randint(3, 32000, (1, 1100 + n * 137 % 600))) for n in range(20)))
    print(len(desk.transcript), "answered")


asyncio.run(main())
