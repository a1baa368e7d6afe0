"""More live blocks, stacks and lines than a page has room for. argv[1] is how many functions make them."""

import random
import sys

import torch

random.seed(1)
kept = {}
for _ in range(int(sys.argv[1])):
    name = f"f{random.getrandbits(200):x}"
    source = f"def {name}(count): return (lambda: torch.empty(count, dtype=torch.uint8, device='cuda'))()"
    exec(compile(source, f"{name}.py", "exec"))
    kept[name] = [globals()[name](512 * random.randint(1, 400)) for _ in range(4)][::2]
torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
