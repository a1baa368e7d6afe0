import gc
import os

import torch
import torch.nn.functional as F
from diffusers import SD3Transformer2DModel
from transformers import CLIPTextConfig, CLIPTextModelWithProjection, T5Config, T5EncoderModel

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 2


def main():
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        clip = CLIPTextModelWithProjection(CLIPTextConfig(hidden_size=1280, intermediate_size=5120, num_attention_heads=20, projection_dim=2048))
        t5 = T5EncoderModel(T5Config(d_model=4096, d_ff=10240, num_heads=64, num_layers=24, feed_forward_proj="gated-gelu"))
        transformer = SD3Transformer2DModel(num_layers=14, num_attention_heads=24, caption_projection_dim=1536, pos_embed_max_size=96)
    text_encoders = [clip.eval(), t5.eval()]

    prompt = torch.randint(3, 30000, (1, 77)).cuda()
    with torch.no_grad():
        pooled = text_encoders[0](prompt).text_embeds.repeat(BATCH, 1)
        context = text_encoders[1](prompt).last_hidden_state.repeat(BATCH, 1, 1)
    del text_encoders
    if FIXED:
        del clip, t5
    gc.collect()
    torch.cuda.empty_cache()

    optimizer = torch.optim.AdamW(transformer.parameters(), lr=1e-5, fused=True)
    for step in range(10 // BATCH):
        latents = torch.randn(BATCH, 16, 64, 64, device="cuda")
        noise = torch.randn_like(latents)
        guess = transformer((latents + noise) / 2, context, pooled, torch.full((BATCH,), 500.0, device="cuda")).sample
        F.mse_loss(guess.float(), (noise - latents).float()).backward()
        optimizer.step()
        optimizer.zero_grad()
        print("step", step)


main()
