import torch


class Grid:
    def __init__(self, cells, names):
        self.fields = {name: torch.zeros(cells, dtype=torch.float64, device="cuda") for name in names}

    def advance(self, dt):
        f = self.fields
        torch.sub(f["temperature"][1:], f["temperature"][:-1], out=f["flux"][1:])
        f["flux"].mul_(f["conductivity"]).add_(f["source"])
        f["temperature"].addcdiv_(f["flux"], f["density"], value=dt)


def simulate(steps):
    cells = int(0.12 * torch.cuda.mem_get_info()[1] / 8)
    grid = Grid(cells, ["temperature", "flux", "conductivity", "source", "density"])
    for _ in range(steps):
        grid.advance(1e-3)
    return grid.fields["temperature"].max().item()


print(simulate(40))
