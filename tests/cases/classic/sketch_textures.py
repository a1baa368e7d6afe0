import torch
from torch import nn

total = torch.cuda.mem_get_info()[1]
batch = total // 24 // (2048 * 4)
generator = nn.Sequential(nn.Linear(64, 2048), nn.ReLU(), nn.Linear(2048, 1024), nn.Tanh()).cuda()
critic = nn.Sequential(nn.Linear(1024, 2048), nn.LeakyReLU(0.2), nn.Linear(2048, 1)).cuda()
g_opt = torch.optim.Adam(generator.parameters(), 1e-4)
c_opt = torch.optim.Adam(critic.parameters(), 1e-4)
g_losses, c_losses = [], []

for step in range(60):
    real = torch.rand(batch, 1024, device="cuda")
    fake = generator(torch.randn(batch, 64, device="cuda"))
    mixed = torch.lerp(real, fake.detach(), 0.5).requires_grad_()
    slope, = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
    c_loss = critic(fake.detach()).mean() - critic(real).mean() + 10 * (slope.norm(dim=1) - 1).square().mean()
    c_opt.zero_grad()
    c_loss.backward()
    c_opt.step()
    c_losses.append(c_loss.detach())
    if step % 5 == 4:
        g_loss = -critic(fake).mean()
        g_opt.zero_grad()
        g_loss.backward()
        g_opt.step()
        g_losses.append(g_loss.detach())
print(torch.stack(c_losses).shape, torch.stack(g_losses).shape)
