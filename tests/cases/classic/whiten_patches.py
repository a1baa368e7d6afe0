import torch
from torch import nn

total = torch.cuda.mem_get_info()[1]
batches = 48
rows = int(total * 0.38) // batches // (1024 * 4)
encoder = nn.Sequential(nn.Linear(192, 1024), nn.ReLU(), nn.Linear(1024, 1024)).cuda().eval()


@torch.no_grad()
def statistics():
    outputs = []
    for _ in range(batches):
        outputs.append(encoder(torch.randn(rows, 192, device="cuda")))
    everything = torch.cat(outputs)
    mean = everything.mean(0)
    everything -= mean
    return mean, everything.T @ everything / len(everything)


mean, covariance = statistics()
print(mean.shape, covariance.shape)
