import os
import queue
import threading

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
CAMERAS, TICKS = 6, 150

detector = nn.Sequential(nn.Conv2d(3, 32, 7, stride=4), nn.ReLU(), nn.Conv2d(32, 64, 3, stride=2), nn.ReLU(), nn.Conv2d(64, 5, 1)).cuda().eval()
# The cameras deliver three frames in the time that the detector takes for one.
detector_done = threading.Semaphore(0)
frames_due = threading.Semaphore(0)


class Capture(threading.Thread):
    def __init__(self):
        super().__init__(name="capture")
        self.frames = queue.Queue(maxsize=8 if FIXED else 0)

    def run(self):
        for tick in range(TICKS):
            picture = torch.empty(CAMERAS, 3, 1440, 2560, dtype=torch.uint8, device="cuda").float().div_(255)
            try:
                self.frames.put_nowait((tick, picture))
            except queue.Full:
                pass
            if tick % 3 == 2:
                frames_due.release()
                detector_done.acquire()


capture = Capture()
capture.start()
seen = 0
with torch.no_grad():
    while capture.is_alive():
        if frames_due.acquire(timeout=0.2):
            detector(capture.frames.get()[1]).amax((2, 3)).cpu()
            seen += 1
            detector_done.release()
print(seen, "frames examined")
