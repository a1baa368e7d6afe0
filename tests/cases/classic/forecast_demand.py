import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
total = torch.cuda.mem_get_info()[1]
width = 512
meters = total // 90 // (width * 4 * 8)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(16, width)
        self.head = nn.Linear(width, 1)

    def forward(self, reading, hidden):
        hidden = self.cell(reading, hidden)
        return self.head(hidden), hidden


model = Forecaster().cuda().eval()
hidden = torch.zeros(meters, width, device="cuda")
forecast = []
for hour in range(24 * 14):
    reading = torch.randn(meters, 16, device="cuda")
    demand, hidden = model(reading, hidden)
    if FIXED:
        hidden = hidden.detach()
    forecast.append(demand.sum().item())
print(len(forecast), "hours")
