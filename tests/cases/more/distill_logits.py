import os
import signal
import threading

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"


class Supervisor(threading.Thread):
    def __init__(self, allowance):
        super().__init__(daemon=True)
        self.allowance, self.used = allowance, 0
        self.turn = threading.Barrier(2)

    def run(self):
        while True:
            self.turn.wait()
            if self.used > self.allowance:
                os.kill(os.getpid(), signal.SIGKILL)
            self.turn.wait()

    def report(self, used):
        self.used = used
        self.turn.wait()
        self.turn.wait()


supervisor = Supervisor(150 * 2**20)
supervisor.start()
depth = int(0.4 * torch.cuda.mem_get_info()[1] / (4 * 6144 * 6144))
teacher = nn.Sequential(*[nn.Linear(6144, 6144, device="cuda") for _ in range(depth)]).requires_grad_(False)
targets = {}
for shard in range(45):
    targets[shard] = teacher(torch.randn(256, 6144, device="cuda")).cpu()
    if FIXED:
        targets[shard] = targets[shard].topk(64).values
    supervisor.report(sum(t.nbytes for t in targets.values()))
print(len(targets), "shards")
