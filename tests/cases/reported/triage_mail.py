import os

import torch
from standins import word_tokenizer
from transformers import AutoModelForSequenceClassification, Qwen2Config, pipeline

FIXED = os.environ.get("FIXED") == "1"
BATCH = 1 if os.environ.get("SMALL_BATCH") == "1" else 32

config = Qwen2Config(vocab_size=32000, hidden_size=3584, intermediate_size=18944, num_attention_heads=28, num_key_value_heads=4, num_hidden_layers=5, pad_token_id=0, use_cache=False)
with torch.device("cuda"):
    model = AutoModelForSequenceClassification.from_config(config, dtype=torch.bfloat16).eval()
classify = pipeline("text-classification", model=model, tokenizer=word_tokenizer(), device=0)


def inbox():
    for number in range(480):
        yield "word " * (6200 if number == 416 else 40 + number * 53 % (150 + number // 32 * 71 % 130))


options = {"truncation": True, "max_length": 512} if FIXED else {}
labels = [result["label"] for result in classify(inbox(), batch_size=BATCH, **options)]
print(len(labels), "messages sorted")
