import contextlib
import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from transformers import WhisperConfig, WhisperForConditionalGeneration

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 12
log = logging.getLogger("asr")

config = WhisperConfig(d_model=1280, encoder_layers=4, decoder_layers=8, encoder_attention_heads=20, decoder_attention_heads=20, encoder_ffn_dim=5120, decoder_ffn_dim=5120)
with torch.device("cuda"):
    model = WhisperForConditionalGeneration(config).eval()
gate = threading.Semaphore(3) if FIXED else contextlib.nullcontext()
app = FastAPI()


@torch.inference_mode()
def transcribe(windows):
    token = torch.full((len(windows), 1), config.decoder_start_token_id, device="cuda")
    out = model(input_features=windows, decoder_input_ids=token, use_cache=True)
    for _ in range(4):
        time.sleep(0.4)  # stands for the time that the kernels take
        token = out.logits[:, -1:].argmax(-1)
        out = model(encoder_outputs=(out.encoder_last_hidden_state,), decoder_input_ids=token, past_key_values=out.past_key_values)
    return len(windows)


@app.post("/speech-to-text")
def speech_to_text():
    try:
        with gate:
            return {"segments": transcribe(torch.randn(BATCH, 80, 3000, device="cuda"))}
    except RuntimeError as error:
        log.error("transcription failed: %s", error)
        raise HTTPException(500) from None


with TestClient(app) as client, ThreadPoolExecutor(14) as callers:
    for burst in (1, 2, 14):
        print([reply.status_code for reply in callers.map(client.post, ["/speech-to-text"] * burst)])
