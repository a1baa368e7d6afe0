"""Each gradient has a size of its own, and must be tied to the call that made it."""

import threading

import torch
from torch.utils.checkpoint import checkpoint


def weight(mib):
    return torch.ones(mib << 18, device="cuda", requires_grad=True)


def first(w):
    for _ in range(200):
        w.grad = None
        (w * 2).sum().backward()  # first thread


def second(w):
    for _ in range(200):
        w.grad = None
        (w * 3).sum().backward()  # second thread


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        return value * 2

    @staticmethod
    def backward(context, gradient):
        kept.append(torch.empty(14 << 18, device="cuda"))  # custom function
        return gradient


kept = []
weights = {mib: weight(mib) for mib in (2, 4, 6, 8, 10, 12)}
(weights[2] * 2).sum().backward()  # scalar loss
output = weights[4] * 2
gradient = torch.ones_like(output)
output.backward(gradient)  # given gradient
threads = [threading.Thread(target=work, args=[weights[mib]]) for work, mib in [(first, 6), (second, 8)]]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
checkpoint(lambda value: value * 2, weights[10], use_reentrant=True).sum().backward()  # checkpointed
Doubled.apply(weights[12]).sum().backward()  # calls the custom one
afterwards = torch.empty(16 << 18, device="cuda")
