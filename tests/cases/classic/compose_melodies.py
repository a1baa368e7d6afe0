import torch
from torch import nn

total = torch.cuda.mem_get_info()[1]
width, window = 512, 40
batch = int(total * 0.55) // window // (width * 4 * 15)
embed = nn.Embedding(128, 64).cuda()
cell = nn.LSTMCell(64, width).cuda()
head = nn.Linear(width, 128).cuda()
optimizer = torch.optim.Adam([*embed.parameters(), *cell.parameters(), *head.parameters()])

state, loss, updates = None, 0, 0
for tick in range(window * 5 + 31):
    notes = torch.randint(128, (2, batch), device="cuda")
    state = cell(embed(notes[0]), state)
    loss = loss + nn.functional.cross_entropy(head(state[0]), notes[1])
    if (tick + 1) % window == 0:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        state, loss = tuple(part.detach() for part in state), 0
        updates += 1
optimizer.zero_grad()
loss.backward()
optimizer.step()
print(updates + 1, "updates")
