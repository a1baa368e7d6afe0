from concurrent.futures import ThreadPoolExecutor

import torch
from transformers import XLMRobertaConfig, XLMRobertaForSequenceClassification

config = XLMRobertaConfig(vocab_size=250002, hidden_size=1024, intermediate_size=4096, num_attention_heads=16, num_hidden_layers=8, max_position_embeddings=514, num_labels=1)
with torch.device("cuda"):
    model = XLMRobertaForSequenceClassification(config).eval()


@torch.inference_mode()
def rerank(query):
    with torch.cuda.stream(torch.cuda.Stream()):
        pairs = torch.randint(5, 250000, (24 + query * 7 % 17, 512)).cuda()
        return model(pairs).logits.squeeze(1).cpu()


with ThreadPoolExecutor(3) as pool:
    for query, scores in enumerate(pool.map(rerank, range(48))):
        if query % 8 == 0:
            print(f"query {query}: {torch.cuda.memory_reserved() >> 20} MiB reserved")
