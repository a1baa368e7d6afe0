import os

import torch

FIXED = os.environ.get("FIXED") == "1"
TOTAL = torch.cuda.mem_get_info()[1]
INNER = 16384
LARGEST = int(0.15 * TOTAL / (4 * INNER))


class Runner:
    def __init__(self):
        self.gain = torch.randn(INNER, device="cuda")
        self.tokens = torch.zeros(LARGEST, 1, device="cuda")
        self.result = torch.zeros(LARGEST, device="cuda")
        self.graphs = {}
        self.pool = torch.cuda.graph_pool_handle() if FIXED else None

    def forward(self, size):
        self.result[:size] = (self.tokens[:size] * self.gain).relu_().sum(1)

    def capture(self, size):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self.pool):
            self.forward(size)
        self.graphs[size] = graph


runner = Runner()
for tenths in range(10, 3, -1):
    runner.capture(LARGEST * tenths // 10)
for graph in runner.graphs.values():
    graph.replay()
adapters = torch.zeros(int(0.35 * TOTAL / 4), device="cuda")
print("ready with", len(runner.graphs), "sizes")
