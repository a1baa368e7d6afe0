import os

import torch

FIXED = os.environ.get("FIXED") == "1"
total = torch.cuda.mem_get_info()[1]
shape = (3, 512, 1024)
count = int(total * 0.72) // (3 * 512 * 1024 * 4)


def decode(index):
    return torch.empty(shape, device="cuda").uniform_()


def blend(photos):
    rows = int(total * 0.4) // (3 * 16384 * 4)
    mosaic = torch.zeros(3, rows, 16384, device="cuda")
    for index, photo in enumerate(photos):
        top, left = index // 16 * 512 % (rows - 512), index % 16 * 1024
        mosaic[:, top:top + 512, left:left + 1024] += photo
    return mosaic


photos = [decode(index) for index in range(0, count, 3 if FIXED else 1)]
if not FIXED:
    photos = photos[::3]
torch.cuda.empty_cache()
print(blend(photos).shape)
