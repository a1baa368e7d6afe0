import os

import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 48

with torch.device("meta"):
    unet = UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    vae = AutoencoderKL(down_block_types=["DownEncoderBlock2D"] * 4, up_block_types=["UpDecoderBlock2D"] * 4, block_out_channels=[128, 256, 512, 512], layers_per_block=2, sample_size=512)
pipe = StableDiffusionPipeline(vae.half().to_empty(device="cuda"), None, None, unet.half().to_empty(device="cuda"), DDIMScheduler(steps_offset=1, clip_sample=False), None, None, requires_safety_checker=False)
pipe.set_progress_bar_config(disable=True)
if FIXED:
    pipe.vae.enable_slicing()

wanted, unwanted = torch.randn(2, 1, 77, 768, device="cuda", dtype=torch.float16)
images = pipe(prompt_embeds=wanted, negative_prompt_embeds=unwanted, num_images_per_prompt=BATCH, num_inference_steps=6, output_type="pt").images
print(images.shape)
