import logging
import os

import torch
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from transformers import CLIPVisionConfig, CLIPVisionModelWithProjection

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 4

log = logging.getLogger("catalog")
with torch.device("cuda"):
    clip = CLIPVisionModelWithProjection(CLIPVisionConfig(patch_size=16)).eval()
app = FastAPI()
app.state.vectors = {}


def embed(pixels):
    features = clip(pixel_values=pixels.to("cuda")).image_embeds
    features = torch.nn.functional.normalize(features, dim=-1)
    return features.detach().cpu() if FIXED else features.cpu()


@app.put("/products/{sku}")
def add_product(sku: int):
    try:
        app.state.vectors[sku] = embed(torch.zeros(BATCH, 3, 224, 224))
    except RuntimeError as error:
        log.error("product %d: %s", sku, error)
        raise HTTPException(503) from None
    return {"indexed": len(app.state.vectors)}


with TestClient(app) as client:
    codes = [client.put(f"/products/{sku}").status_code for sku in range(160 // BATCH)]
print(codes.count(200), "of", len(codes), "indexed")
