import torch
from torch import nn

WIDTH, STAGES, MICRO = 3584, 12, 4
per_stage = max(1, int(0.016 * torch.cuda.mem_get_info()[1] / (4 * WIDTH * WIDTH)))
stages = [nn.Sequential(*[nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(per_stage)]) for _ in range(STAGES)]
net = nn.Sequential(*stages).requires_grad_(False)
opt = torch.optim.AdamW(net.parameters(), fused=True)
curve = []


def train_epoch():
    running = 0
    for micro in range(2 * MICRO):
        loss = net(torch.randn(48, WIDTH, device="cuda")).abs().mean() / MICRO
        loss.backward()
        running += loss
        if micro % MICRO == MICRO - 1:
            opt.step()
            opt.zero_grad()
    return running


for epoch in range(STAGES + 8):
    if epoch < STAGES:
        stages[-1 - epoch].requires_grad_(True)
    curve.append(train_epoch())
print(len(curve), "epochs")
