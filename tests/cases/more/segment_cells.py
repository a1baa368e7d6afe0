import os
from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Settings:
    workers: int = int(os.environ.get("WEB_CONCURRENCY", 6))
    planes: int = 24

    def apply(self):
        torch.cuda.set_per_process_memory_fraction(1 / self.workers, 0)
        return self


class Service:
    def __init__(self, settings):
        self.net = nn.Sequential(nn.Conv2d(1, settings.planes, 3, padding=1), nn.SiLU(), nn.Conv2d(settings.planes, 2, 1)).cuda()

    @torch.inference_mode()
    def handle(self, side):
        return self.net(torch.rand(1, 1, side, side, device="cuda")).mean().item()


service = Service(Settings().apply())
side = int((0.11 * torch.cuda.mem_get_info()[1] / (4 * 24)) ** 0.5)
for request in range(10):
    service.handle(side)
