import random
from collections import OrderedDict

import torch


class TileStore:
    def __init__(self, budget, side):
        self.budget, self.side, self.tiles = budget, side, OrderedDict()

    def get(self, key):
        if key not in self.tiles:
            self.tiles[key] = torch.rand(1 + key % 3, self.side, self.side, device="cuda")
        self.tiles.move_to_end(key)
        while sum(t.nbytes for t in self.tiles.values()) > self.budget:
            self.tiles.popitem(last=False)
        return self.tiles[key]


total = torch.cuda.mem_get_info()[1]
store = TileStore(0.62 * total, int((total / 400 / 4) ** 0.5))
visitors = random.Random(11)
for _ in range(420):
    store.get(visitors.randrange(700)).mul(255).byte().max().item()
print(len(store.tiles), "tiles")
