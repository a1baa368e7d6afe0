import os

import torch
from diffusers import AutoencoderKL

FIXED = os.environ.get("FIXED") == "1"

with torch.device("cuda"):
    vae = AutoencoderKL(down_block_types=["DownEncoderBlock2D"] * 4, up_block_types=["UpDecoderBlock2D"] * 4, block_out_channels=[128, 256, 512, 512], layers_per_block=2).eval()
if FIXED:
    vae.requires_grad_(False)

start, end = torch.randn(2, 1, 4, 96, 96, device="cuda")
for index in range(8):
    latent = torch.lerp(start, end, index / 7)
    image = vae.decode(latent / vae.config.scaling_factor).sample
    frame = ((image / 2 + 0.5).clamp(0, 1) * 255).byte().cpu()
    print("frame", index, tuple(frame.shape))
