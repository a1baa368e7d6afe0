import queue
import threading

import torch

BINS = 4096
PULSES = torch.cuda.mem_get_info()[1] // (32 * 4 * BINS)
inbox = queue.Queue(maxsize=16)
primed = threading.Event()


def receive(sweeps):
    side = torch.cuda.Stream()
    for _ in range(sweeps):
        with torch.cuda.stream(side):
            sweep = torch.randn(PULSES, BINS, device="cuda")
        side.synchronize()
        inbox.put(sweep)
        if inbox.full():
            primed.set()
    inbox.put(None)


receiver = threading.Thread(target=receive, args=(140,), daemon=True)
receiver.start()
primed.wait(30)
peaks = []
for sweep in iter(inbox.get, None):
    sweep.record_stream(torch.cuda.current_stream())
    peaks.append(sweep.abs().amax(0))
    torch.cuda.synchronize()
receiver.join()
print(torch.stack(peaks).shape)
