import multiprocessing
import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 4


def place():
    rank = int(os.environ.get("LOCAL_RANK", 0))
    if not (FIXED and torch.utils.data.get_worker_info()):
        torch.cuda.set_device(rank)
    return rank, int(os.environ.get("WORLD_SIZE", 1))


class Fields(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        rank, world = place()
        return torch.full((2, 180, 360), float(index * world + rank))


def loader():
    return torch.utils.data.DataLoader(Fields(), batch_size=BATCH, num_workers=4, persistent_workers=True, multiprocessing_context="forkserver")


def main():
    multiprocessing.set_forkserver_preload(["torch"])
    place()
    with torch.device("cuda"):
        blocks = [nn.Sequential(nn.Conv2d(128, 128, 3, padding=1), nn.GELU()) for _ in range(21)]
        model = nn.Sequential(nn.Conv2d(2, 128, 1), *blocks, nn.Conv2d(128, 2, 1))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    training, regions = loader(), [loader() for _ in range(3)]
    for epoch in range(2):
        for state in training:
            state = state.cuda()
            nn.functional.mse_loss(model(model(state)), state).backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.empty_cache()
        with torch.no_grad():
            for region in regions:
                for state in region:
                    model(state.cuda())
        print("epoch", epoch)


if __name__ == "__main__":
    main()
