import os

import torch

FIXED = os.environ.get("FIXED") == "1"
EDGE = int((torch.cuda.mem_get_info()[1] / 9 / 2) ** 0.5)


def read_slide(number):
    return torch.empty(EDGE, EDGE, device="cuda", dtype=torch.half).uniform_()


def quadrant_means(number):
    raster = read_slide(number)
    means = []

    def visit(top, left, size, level):
        if level == 0:
            means.append(raster[top:top + size, left:left + size].mean().item())
            return
        half = size // 2
        for dy in (0, half):
            for dx in (0, half):
                visit(top + dy, left + dx, half, level - 1)

    visit(0, 0, EDGE, 1)
    if FIXED:
        del visit
    return max(means)


def main():
    for number in range(25):
        print(number, quadrant_means(number))


main()
