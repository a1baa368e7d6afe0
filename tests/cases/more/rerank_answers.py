import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import nn

FIXED = os.environ.get("FIXED") == "1"


@dataclass
class Verdict:
    question: str
    relevance: torch.Tensor


class Reranker:
    def __init__(self, candidates):
        self.candidates = candidates
        self.net = nn.Sequential(nn.Linear(384, 3072), nn.GELU(), nn.Linear(3072, 1)).cuda().eval()
        self.by_question = {}

    def judge(self, question):
        pairs = torch.randn(self.candidates, 384, device="cuda")
        logits = self.net(pairs)
        self.by_question[question] = Verdict(question, logits.mean())

    if FIXED:
        judge = torch.no_grad()(judge)

    def run(self, questions):
        with torch.no_grad(), ThreadPoolExecutor(1) as pool:
            for question in questions:
                pool.submit(self.judge, question).result()
        return [v.relevance.item() for v in self.by_question.values()]


if __name__ == "__main__":
    reranker = Reranker(torch.cuda.mem_get_info()[1] // (55 * 4 * 3072))
    print(len(reranker.run(f"q{n}" for n in range(90))))
