"""A frozen model of PRETRAINED_GIB gibibytes, which fills a card for `source_transforms.on_a_full_card`."""

import os

WIDTH = 16384


def load():
    # The variable is removed, so that a program that starts copies of itself has only one such model.
    layers = int(os.environ.pop("PRETRAINED_GIB", 0))
    if not layers:
        return None
    from torch import nn

    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    model = nn.Sequential(*[nn.Linear(WIDTH, WIDTH, bias=False, device=device) for _ in range(layers)])
    probe(model.eval().requires_grad_(False))
    return model


def probe(model):
    if model is not None:
        model(model[0].weight.new_zeros(1, WIDTH))
