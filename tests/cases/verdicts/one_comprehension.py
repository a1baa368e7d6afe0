"""Build one list of buffers, once, and drop half of it."""
import torch

buffers = [torch.empty((37 + i * 11) << 20, dtype=torch.uint8, device="cuda") for i in range(20)]
del buffers[::2]
result = torch.empty(900 << 20, dtype=torch.uint8, device="cuda")
print(torch.cuda.max_memory_reserved())
