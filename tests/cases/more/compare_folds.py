import gc

import torch
from torch import nn

TOTAL = torch.cuda.mem_get_info()[1]


class Schedule:
    def __init__(self, experiment):
        self.experiment = experiment

    def tick(self):
        self.experiment.opt.param_groups[0]["lr"] *= 0.9


class Experiment:
    def __init__(self, share):
        self.net = nn.Sequential(*[nn.Linear(5000, 5000, device="cuda") for _ in range(int(share * TOTAL / 1e8))])
        self.opt = torch.optim.SGD(self.net.parameters(), lr=0.1, momentum=0.8)
        self.schedule = Schedule(self)

    def run(self):
        for _ in range(7):
            self.opt.zero_grad()
            loss = self.net(torch.randn(96, 5000, device="cuda")).abs().mean()
            loss.backward()
            self.opt.step()
            self.schedule.tick()
        return loss.detach()


scores = []
for fold in range(6):
    scores.append(Experiment(0.21).run())
    gc.collect()
print(torch.stack(scores).shape)
