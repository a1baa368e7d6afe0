import gc
import logging
import os
import queue
import threading

import torch
from diffusers import UNet2DModel
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient

FIXED = os.environ.get("FIXED") == "1"
WIDTHS = {"anime": (512, 1024, 2560), "oil": (512, 1280, 2816)}
log = logging.getLogger("studio")


class Session(threading.Thread):
    def __init__(self, network):
        super().__init__(daemon=True)
        self.network, self.inbox, self.outbox = network, queue.Queue(), queue.Queue()

    @torch.no_grad()
    def run(self):
        for step in iter(self.inbox.get, None):
            self.outbox.put(self.network(torch.randn(1, 3, 64, 64, device="cuda"), step).sample.cpu())


class Manager:
    network = None

    def unload(self):
        self.network = None
        gc.collect()
        torch.cuda.empty_cache()

    def load(self, style):
        self.unload()
        with torch.device("cuda"):
            self.network = UNet2DModel(block_out_channels=WIDTHS[style], down_block_types=["DownBlock2D"] * 3, up_block_types=["UpBlock2D"] * 3, layers_per_block=4).eval()


app, manager, sessions = FastAPI(), Manager(), {}


@app.post("/style/{style}")
def set_style(style: str):
    while FIXED and sessions:
        name = next(iter(sessions))
        sessions[name].inbox.put(None)
        sessions.pop(name).join()
    try:
        manager.load(style)
    except RuntimeError as error:
        log.error("could not load %s: %s", style, error)
        raise HTTPException(500) from None


@app.post("/frame/{viewer}")
def frame(viewer: str):
    if viewer not in sessions:
        sessions[viewer] = Session(manager.network)
        sessions[viewer].start()
    sessions[viewer].inbox.put(10)
    return list(sessions[viewer].outbox.get().shape)


with TestClient(app) as client:
    for style, viewer in [("anime", "first"), ("oil", "second")]:
        if client.post(f"/style/{style}").status_code == 200:
            print(style, [client.post(f"/frame/{viewer}").status_code for _ in range(8)])
for session in sessions.values():
    session.inbox.put(None)
    session.join()
