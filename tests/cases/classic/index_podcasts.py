from collections import deque

import torch
from torch import nn

total = torch.cuda.mem_get_info()[1]
rows = total // 1024 // (256 * 4)
staging = [torch.zeros(rows, 256, pin_memory=True) for _ in range(4)]
copier = torch.cuda.Stream()
model = nn.Sequential(nn.Linear(256, 32768), nn.GELU(), nn.Linear(32768, 16)).cuda().eval()
ahead, topics = deque(), []


def consume():
    clip, ready = ahead.popleft()
    torch.cuda.current_stream().wait_event(ready)
    clip.record_stream(torch.cuda.current_stream())
    with torch.no_grad():
        topics.append(model(clip).mean(0).cpu())


for episode in range(90):
    host = staging[episode % len(staging)]
    host[0].fill_(episode)
    with torch.cuda.stream(copier):
        ahead.append((host.to("cuda", non_blocking=True), copier.record_event()))
    if len(ahead) == len(staging):
        consume()
while ahead:
    consume()
print(torch.stack(topics).shape)
