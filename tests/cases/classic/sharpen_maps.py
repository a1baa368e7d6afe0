import torch
from torch import nn

total = torch.cuda.mem_get_info()[1]
unit = total // 10 // (64 * 2048 * 4)
model = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.PReLU(), nn.Conv2d(64, 3, 3, padding=1)).cuda().eval()


@torch.no_grad()
def enhance(sheet):
    try:
        return model(sheet)
    except torch.cuda.OutOfMemoryError:
        if sheet.shape[2] < 64:
            raise
    torch.cuda.empty_cache()
    return torch.cat([enhance(half) for half in sheet.chunk(2, dim=2)], dim=2)


brightness = []
for scale in (1, 2, 1, 7, 2, 1, 12, 3, 1, 6, 2, 9):
    sheet = torch.rand(1, 3, unit * scale, 2048, device="cuda")
    brightness.append(enhance(sheet).mean().item())
print(len(brightness), "sheets")
