"""As in a notebook, the error is caught and the process lives on. It waits for a line of input at each `input`."""
import torch

total = torch.cuda.mem_get_info()[1]
small = torch.ones(8, device="cuda")
old = torch.empty(total // 2, dtype=torch.uint8, device="cuda")
try:
    new = torch.empty(total // 2, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    pass
input("after the error\n")
small = small + 1
input("after one more tensor\n")
