"""Reads a remedy as a person would, and applies it."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

import peft
import torch
from torch.utils.checkpoint import checkpoint


@dataclass
class Advice:
    text: str = ""

    def number(self, pattern: str, default: int) -> int:
        found = re.search(pattern, self.text)
        return int(found[1]) if found else default

    def batch(self, default: int) -> int:
        return self.number(r"a batch of (\d+)", default)

    def cut(self, samples: Any) -> Any:
        length = self.number(r"sequences to (\d+) tokens", 0)
        return samples[:, :length] if length and samples.dim() == 2 else samples

    def accumulation(self) -> int:
        return self.number(r"gradients of (\d+) batches", 1)

    def arguments(self, callee: str, **own: Any) -> dict[str, Any]:
        """The program's `own` arguments, and those that the remedy sets. The library gets them unchanged."""
        found = re.search(rf"[Ss]et `{callee}\((.*?)\)`", self.text)
        return {**own, **(eval(f"dict({found[1]})") if found else {})}

    def autocast(self, is_on: bool) -> Any:
        found = re.search(r"under `(torch\.autocast.*?)`", self.text)
        return eval(found[1]) if found else torch.autocast("cuda", torch.bfloat16, enabled=is_on)

    def optimizer(self, model: Any, name: str, **own: Any) -> Any:
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        if found := re.search(r"rain with `(.*?)`", self.text):
            return eval(found[1])(weights)
        return getattr(torch.optim, name)(weights, **self.arguments(name, **own))

    def change(self, model: Any, **variables: Any) -> Any:
        """`variables` are the program's other names for the model or its owner."""
        names = {
            "model": model,
            "get_peft_model": peft.get_peft_model,
            "LoraConfig": peft.LoraConfig,
            **variables,
        }
        for statement in re.findall(r"[Cc]all `(.*?)`", self.text):
            exec(statement, names)
        if found := re.search(r"each layer of (.*?) through", self.text):
            for layers in re.findall(r"`(.*?)`", found[1]):
                for layer in eval(layers, names):
                    layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
        if found := re.search(r"PEFT's `(.*?)`", self.text):
            return eval(found[1], names)
        return model
