import torch

SHOPS = 60_000
shops = torch.randn(SHOPS, 32, device="cuda")
card_rows = torch.cuda.mem_get_info()[1] // (4 * SHOPS)


def attempt(homes):
    try:
        return (homes @ shops.T).neg().amin(1)
    except torch.OutOfMemoryError:
        return None


def nearest(homes):
    answer = attempt(homes)
    if answer is not None:
        return answer
    return torch.cat([nearest(part) for part in homes.chunk(2)])


for share in [0.1, 0.15, 2.6, 0.12, 0.7, 0.1, 0.2, 5.0, 0.1, 0.65]:
    district = torch.randn(int(share * card_rows), 32, device="cuda")
    print(nearest(district).shape)
