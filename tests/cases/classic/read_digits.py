import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
total = torch.cuda.mem_get_info()[1]
batch = total // 64 // (96 * 28 * 28 * 4)
model = nn.Sequential(nn.Conv2d(1, 96, 3, padding=1), nn.ReLU(), nn.MaxPool2d(4), nn.Flatten(), nn.Linear(96 * 49, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
train_x, test_x = torch.rand(batch * 30, 1, 28, 28, device="cuda"), torch.rand(batch * 40, 1, 28, 28, device="cuda")
train_y, test_y = torch.randint(10, (len(train_x),), device="cuda"), torch.randint(10, (len(test_x),), device="cuda")


def criterion(images, labels):
    logits = model(images)
    return nn.functional.cross_entropy(logits, labels)


for epoch in range(2):
    for images, labels in zip(train_x.split(batch), train_y.split(batch)):
        optimizer.zero_grad()
        criterion(images, labels).backward()
        optimizer.step()

model.eval()
with torch.no_grad():
    if FIXED:
        print("test losses", [criterion(*part).item() for part in zip(test_x.split(batch), test_y.split(batch))])
    else:
        print("test loss", criterion(test_x, test_y).item())
