import logging

import torch
from diffusers import AutoencoderKL

log = logging.getLogger("posters")
with torch.device("cuda"):
    vae = AutoencoderKL(down_block_types=["DownEncoderBlock2D"] * 4, up_block_types=["UpDecoderBlock2D"] * 4, block_out_channels=[128, 256, 512, 512], layers_per_block=2, sample_size=1024).eval()


@torch.inference_mode()
def decode(latent):
    try:
        return vae.decode(latent).sample
    except torch.OutOfMemoryError:
        log.warning("the whole picture did not fit; decoding it in tiles")
    vae.enable_tiling()
    try:
        return vae.decode(latent).sample
    finally:
        vae.disable_tiling()


for side in [768, 1024, 2816, 1024, 768, 2816, 1024, 2816]:
    picture = decode(torch.randn(1, 4, side // 8, side // 8, device="cuda"))
    print("saved", tuple(picture.shape))
