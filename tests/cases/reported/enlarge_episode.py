import queue
import threading
import time

import torch
from torch import nn

net = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.PReLU(), nn.Conv2d(64, 64, 3, padding=1), nn.PReLU(), nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4)).cuda().eval()
pending = queue.Queue(maxsize=20)
encoder_ready = threading.Event()


def write():
    encoder_ready.wait()
    for frame in iter(pending.get, None):
        frame.mul(255).clamp_(0, 255).byte().cpu()
        time.sleep(0.01)


writer = threading.Thread(target=write, name="writer", daemon=True)
writer.start()
with torch.inference_mode():
    for number in range(90):
        if number == 18:
            encoder_ready.set()
        pending.put(net(torch.rand(1, 3, 1080, 1920, device="cuda")))
pending.put(None)
writer.join()
print("written")
