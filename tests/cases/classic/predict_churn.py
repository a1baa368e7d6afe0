import gc

import torch
from torch import nn

total = torch.cuda.mem_get_info()[1]
folds = 6
rows = total // 10 // (2048 * 4) // folds * folds
depth = total // 12 // (2048 * 2048 * 4)
customers = torch.randn(rows, 2048, device="cuda").chunk(folds)
out_of_fold = []

for fold in range(folds):
    model = nn.Sequential(*[nn.Linear(2048, 2048, device="cuda") for _ in range(depth)], nn.Linear(2048, 1, device="cuda"))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    for part in customers[:fold] + customers[fold + 1:]:
        loss = model(part[:len(part) // 8]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        out_of_fold.append(model(customers[fold]).sigmoid())
    del model, optimizer, schedule, loss
    gc.collect()
    torch.cuda.empty_cache()
print(torch.cat(out_of_fold).shape)
