"""Makes and frees tensors at random on two streams, and dumps a snapshot whose trace begins midway."""

import random
import sys

import torch

choice = random.Random(int(sys.argv[1]))
streams, live = [torch.cuda.current_stream(), torch.cuda.Stream()], []
for step in range(1500):
    if step == 300:
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.memory._record_memory_history(stacks="python")
    if choice.random() < 0.01:
        torch.cuda.empty_cache()
    elif live and choice.random() < 0.48:
        del live[choice.randrange(len(live))]
    else:
        with torch.cuda.stream(choice.choice(streams)):
            live.append(torch.empty(int(2 ** choice.uniform(0, 26)), dtype=torch.uint8, device="cuda"))
torch.cuda.memory._dump_snapshot("own.pickle")
print(torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), torch.cuda.max_memory_reserved())
