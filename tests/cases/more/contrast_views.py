import copy

import torch
from torch import nn

DIM, SLOTS = 1024, 48
BATCH = torch.cuda.mem_get_info()[1] // (100 * 4 * DIM)


class Momentum(nn.Module):
    def __init__(self):
        super().__init__()
        self.student = nn.Sequential(nn.Linear(128, DIM), nn.BatchNorm1d(DIM), nn.ReLU(), nn.Linear(DIM, DIM))
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.past_keys = [None] * SLOTS

    def forward(self, views, step):
        with torch.no_grad():
            for slow, fast in zip(self.teacher.parameters(), self.student.parameters()):
                slow.lerp_(fast, 0.01)
            self.past_keys[step % SLOTS] = self.teacher(views)
        return (self.student(views) * self.past_keys[step // 2 % SLOTS]).mean()


model = Momentum().cuda()
opt = torch.optim.SGD(model.student.parameters(), lr=0.03, momentum=0.9)
for step in range(110):
    model(torch.randn(BATCH, 128, device="cuda"), step).backward()
    opt.step()
    opt.zero_grad()
