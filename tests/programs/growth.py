"""Short runs that survive, each in a child of its own. It prints each one's name and pid."""

import ctypes
import os
import sys
import time

import torch

MIB = 1 << 20
kept = []


def tensor(size):
    return torch.empty(size * MIB // 4, device="cuda")


def from_driver(size):
    pointer = ctypes.c_uint64()
    assert ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size * MIB)) == 0
    return pointer


def release(pointer):
    assert ctypes.CDLL("libcuda.so.1").cuMemFree_v2(pointer) == 0


def train(steps):
    weight = tensor(1).requires_grad_()
    for step in range(steps):
        loss = (weight * 2).sum()
        loss.backward()
        yield step


def leak_and_then_an_evaluation():
    for _ in train(200):
        result = tensor(16)
        kept.append(result)
    for _ in range(100):
        tensor(32).mean()


def leak_on_some_steps():
    for step in train(601):
        if step % 20 == 0:
            kept.append(tensor(100))


def leak_around_an_inner_loop():
    for _ in range(200):
        state = tensor(16)
        for _ in range(32):
            state = state * 2
            state = state + 1
        kept.append(state.clone())


def buffer_that_fills_and_stops():
    for step in train(300):
        if step < 250:
            kept.append(tensor(16))


def data_joined_before_training():
    data = tensor(0)
    for _ in range(30):
        part = tensor(64)
        data = torch.cat([data, part])
    kept.append(data)
    list(train(300))


def cycles(count, released):
    tensor(1)
    for cycle in range(count):
        scratch = from_driver(8)
        kept.append(from_driver(32))
        release(scratch)
        if released(cycle):
            release(kept.pop(0))


def native_leak_with_one_release():
    cycles(100, lambda cycle: cycle == 0)


def native_ring_that_has_just_filled():
    cycles(100, lambda cycle: cycle >= 90)


def native_weights_loaded_at_the_start():
    cycles(12, lambda cycle: False)
    time.sleep(2)


for name in sys.argv[1:]:
    if os.fork() == 0:
        print(name, os.getpid())
        globals()[name]()
        break
    assert os.wait()[1] == 0
