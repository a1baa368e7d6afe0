import os
import weakref

import torch
from torch import nn

FIXED, SMALL_BATCH = os.environ.get("FIXED") == "1", os.environ.get("SMALL_BATCH") == "1"
total = torch.cuda.mem_get_info()[1]
vocabulary = int(total * 0.22) // (1024 * 4)


class Progress:
    def attach(self, job):
        self.job = weakref.proxy(job) if FIXED else job

    def on_end(self):
        print("rate", self.job.rate, "scored")


class Job:
    def __init__(self, rate, listener):
        self.rate = rate
        self.lexicon = nn.EmbeddingBag(vocabulary, 1024, device="cuda")
        self.listener = listener
        listener.attach(self)

    @torch.no_grad()
    def run(self):
        spread = 0.0
        for _ in range(8):
            words = torch.randint(vocabulary, (1 if SMALL_BATCH else 4096, 20), device="cuda")
            spread += nn.functional.dropout(self.lexicon(words), self.rate).var().item()
        self.listener.on_end()
        return spread


spreads = {}
for rate in (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5):
    spreads[rate] = Job(rate, Progress()).run()
    torch.cuda.empty_cache()
