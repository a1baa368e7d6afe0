import os

import torch

FIXED = os.environ.get("FIXED") == "1"
UNIT = torch.cuda.mem_get_info()[1] // 100 // (2 * 2048)


class Engine:
    def __init__(self):
        self.conversations = {}

    def profile(self, tokens):
        torch.zeros(tokens, 2048, dtype=torch.half, device="cuda").sum().item()

    def join(self, user, tokens):
        self.conversations[user] = torch.zeros(tokens, 2048, dtype=torch.half, device="cuda")

    def leave(self, user):
        del self.conversations[user]

    def summarize(self, tokens):
        document = torch.ones(tokens, 2048, dtype=torch.half, device="cuda")
        return document.mean().item()


engine = Engine()
engine.profile(88 * UNIT)
if FIXED:
    torch.cuda.empty_cache()
for user in range(20):
    engine.join(user, (6 if user % 2 else 2) * UNIT + user)
for user in range(1, 20, 2):
    engine.leave(user)
torch.cuda.empty_cache()
print(engine.summarize(24 * UNIT))
