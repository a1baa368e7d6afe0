import ctypes
import os

import torch

FIXED = os.environ.get("FIXED") == "1"
cuda = ctypes.CDLL("libcuda.so.1")
total = torch.cuda.mem_get_info()[1]
postprocess = torch.nn.Linear(1000, 85).cuda().requires_grad_(False)


class Bindings:
    def __init__(self, sizes):
        self.addresses = []
        for size in sizes:
            address = ctypes.c_uint64()
            if cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)):
                raise MemoryError("cannot bind engine buffers")
            self.addresses.append(address)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        cuda.cuMemFree_v2(self.addresses[0])
        if FIXED:
            for address in self.addresses[1:]:
                cuda.cuMemFree_v2(address)


def inspect(image):
    with Bindings([total // 300, total // 80, total // 160]):
        cuda.cuCtxSynchronize()
        return postprocess(torch.randn(300, 1000, device="cuda")).amax().item()


print(len([inspect(image) for image in range(140)]), "images")
