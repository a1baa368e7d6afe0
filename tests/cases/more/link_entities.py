import functools
import os

import torch

FIXED, SMALL_BATCH = os.environ.get("FIXED") == "1", os.environ.get("SMALL_BATCH") == "1"
CARD = torch.cuda.mem_get_info()[1]


class Linker:
    def __init__(self, entities):
        self.entity_matrix = torch.randn(entities, 640, device="cuda", dtype=torch.half)

    @functools.lru_cache(maxsize=256)
    def lookup(self, mention):
        query = torch.randn(640, device="cuda", dtype=torch.half)
        return (self.entity_matrix @ query).argmax().item()


def annotate(mentions):
    linker = Linker(int(0.47 * CARD) // (2 * 640))
    return [linker.lookup(m) for m in mentions]


def fit_relations(links):
    table = torch.nn.Embedding(int(0.3 * CARD) // (4 * 400), 400, device="cuda")
    sgd = torch.optim.SGD(table.parameters(), lr=0.5)
    for _ in range(12):
        sgd.zero_grad()
        table(torch.arange(1 if SMALL_BATCH else len(links), device="cuda")).norm(dim=1).mean().backward()
        sgd.step()


links = annotate([f"mention {n % 20}" for n in range(50)])
if FIXED:
    Linker.lookup.cache_clear()
torch.cuda.empty_cache()
fit_relations(links)
print("linked", len(links))
