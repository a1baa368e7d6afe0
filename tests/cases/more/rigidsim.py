import ctypes
import os

_backend = ctypes.CDLL(os.path.join(os.path.dirname(os.path.abspath(__file__)), "librigidsim.so"))


class Worlds:
    def __init__(self, count):
        self.count = count
        self.ticks = 0

    def step(self):
        if _backend.rigidsim_step(self.count) < 0:
            raise RuntimeError("no backend")
        self.ticks += 1
