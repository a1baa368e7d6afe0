import itertools
import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
_, capacity = torch.cuda.mem_get_info()


def sample_latents(count):
    prior = nn.Sequential(*(nn.Linear(3072, 3072, device="cuda") for _ in range(int(0.58 * capacity / 4 / 3072**2))))
    for _ in range(count):
        with torch.no_grad():
            latent = prior(torch.randn(4, 3072, device="cuda"))
        yield latent.cpu()


class Studio:
    def draft(self, wanted):
        self.source = sample_latents(1000)
        self.drafts = list(itertools.islice(self.source, wanted))
        if FIXED:
            self.source.close()

    @torch.no_grad()
    def finish(self):
        side = int((0.26 * capacity / (4 * 48)) ** 0.5)
        for latent in self.drafts:
            canvas = nn.functional.interpolate(latent.cuda().view(1, 48, 16, 16), size=side)
            print(torch.tanh(canvas).shape)
            del canvas


studio = Studio()
studio.draft(6)
studio.finish()
