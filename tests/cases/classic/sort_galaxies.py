import os
from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
total = torch.cuda.mem_get_info()[1]
batch = total // 60 // (4096 * 4)
encoder = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 64)).cuda()
classifier = nn.Linear(64, 10).cuda()
decoder = nn.Sequential(nn.Linear(64, 4096), nn.GELU(), nn.Linear(4096, 256)).cuda()
optimizer = torch.optim.SGD([*encoder.parameters(), *classifier.parameters()], lr=0.01)
curves = defaultdict(list)

for step in range(80):
    spectra = torch.randn(batch, 256, device="cuda")
    labels = torch.randint(10, (batch,), device="cuda")
    code = encoder(spectra)
    loss = F.cross_entropy(classifier(code), labels)
    rebuilt = decoder(code)
    distortion = F.mse_loss(rebuilt, spectra)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    curves["class"].append(loss.item())
    curves["distortion"].append(distortion.item() if FIXED else distortion)
print({name: len(values) for name, values in curves.items()})
