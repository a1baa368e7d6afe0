"""Run a scenario's cells in a real kernel. After each cell that fails, print the error's name and wait for a line of input."""
import sys

from jupyter_client import KernelManager

IMPORTS = "import torch\nfrom torch import nn"
FEATURES = """
def features(count):
    return torch.empty(count, 1024, 1024, device="cuda")
torch.Tensor.__repr__ = lambda tensor: "tensor(...)"  # simulated values cannot be formatted
"""
TRAINING = """
model = nn.Sequential(*[nn.Linear(8192, 8192, device="cuda") for _ in range(8)])
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
def train(batch_size):
    for step in range(3):
        inputs = torch.randn(batch_size, 8192, device="cuda")
        loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
"""
LARGE_MODEL = 'model = nn.Sequential(*[nn.Linear(16384, 16384, device="cuda") for _ in range(9)])'
FORGET_THE_ERROR = "import gc, sys\nsys.last_traceback = sys.last_value = sys.last_exc = None\ngc.collect()"
SCENARIOS = {
    "out": [IMPORTS, FEATURES, *["features(512)"] * 8],
    "tb": [IMPORTS, TRAINING, "train(65536)", "train(8192)", FORGET_THE_ERROR, "train(8192)"],
    "rerun": [IMPORTS, LARGE_MODEL, LARGE_MODEL],
}

manager = KernelManager(transport="ipc", ip="kernel")
manager.start_kernel()
client = manager.client()
try:
    client.start_channels()
    client.wait_for_ready(120)
    for cell in SCENARIOS[sys.argv[1]]:
        reply = client.execute_interactive(cell, output_hook=lambda message: None, timeout=200, stop_on_error=False)
        if reply["content"]["status"] == "error":
            input(reply["content"]["ename"] + "\n")
    print("finished", flush=True)
finally:
    client.stop_channels()
    manager.shutdown_kernel()
