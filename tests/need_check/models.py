"""Models that are written by hand, as people write them."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Any) -> Any:
        heads = [
            part.unflatten(-1, (-1, 64)).transpose(1, 2) for part in self.qkv(self.norm1(x)).chunk(3, -1)
        ]
        x = x + self.out(
            functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        )
        return x + self.mlp(self.norm2(x))


class SmallGpt(nn.Module):
    def __init__(self, width: int = 1024, depth: int = 12, words: int = 50304) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.head = nn.Linear(width, words, bias=False)

    def forward(self, tokens: Any) -> Any:
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def convolutions(before: int, after: int) -> Any:
    pairs = [
        (nn.Conv2d(width, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(True))
        for width in (before, after)
    ]
    return nn.Sequential(*pairs[0], *pairs[1])


class PlainUnet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(convolutions, (3, *widths), widths))
        self.middle = convolutions(widths[-1], 2 * widths[-1])
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in reversed(widths))
        self.up = nn.ModuleList(convolutions(2 * width, width) for width in reversed(widths))
        self.last = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Any) -> Any:
        skips = []
        for stage in self.down:
            skips.append(stage(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.middle(x)
        for enlarge, stage in zip(self.enlarge, self.up):
            x = stage(torch.cat([skips.pop(), enlarge(x)], 1))
        return self.last(x)


def vgg() -> Any:
    widths = [3, 64, 128, 256, 512, 512]
    stages = [nn.Sequential(convolutions(*pair), nn.MaxPool2d(2)) for pair in zip(widths, widths[1:])]
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(512 * 49, 4096), nn.ReLU(), nn.Linear(4096, 1000))


def encoder() -> Any:
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
    return nn.TransformerEncoder(layer, 10, enable_nested_tensor=False)
