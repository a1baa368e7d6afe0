import torch
from torch import nn

BATCHES, FEATURES = 64, 2304
ROWS = int(0.7 * torch.cuda.mem_get_info()[1] / (BATCHES * 4 * FEATURES))


def remember(function):
    known = {}

    def wrapper(key):
        if key not in known:
            known[key] = function(key)
        return known[key]

    return wrapper


frozen = nn.Sequential(nn.Linear(300, FEATURES), nn.Hardswish()).cuda().requires_grad_(False)


@remember
def features(batch):
    return frozen(torch.randn(ROWS, 300, device="cuda"))


probe = nn.Linear(FEATURES, 40).cuda()
opt = torch.optim.Adam(probe.parameters())
for epoch in range(3):
    for batch in range(BATCHES):
        probe(features(batch)).logsumexp(1).mean().backward()
        opt.step()
        opt.zero_grad()
