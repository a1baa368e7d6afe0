import os

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"
PARTICLES = torch.cuda.mem_get_info()[1] // (38 * 4 * 320)
dynamics = nn.Linear(320, 320).cuda().requires_grad_(False)


class Node:
    def __init__(self, belief, parent=None):
        self.belief = belief
        self.parent = parent
        self.children = []

    def expand(self):
        child = Node(dynamics(self.belief), self)
        if not FIXED:
            self.children.append(child)
        return child

    def depth(self):
        return 0 if self.parent is None else 1 + self.parent.depth()


def choose(observation):
    leaf = Node(observation)
    for _ in range(5):
        leaf = leaf.expand()
    return leaf.belief.mean().item(), leaf.depth()


world = torch.zeros(PARTICLES, 320, device="cuda")
moves = []
for turn in range(30):
    world.normal_()
    moves.append(choose(world))
print("played", len(moves))
