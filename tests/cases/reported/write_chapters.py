import torch
from standins import stop_generation_by_length
from transformers import AutoModelForCausalLM, LlamaConfig

stop_generation_by_length()
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(LlamaConfig(hidden_size=8192, intermediate_size=28672, num_attention_heads=64, num_hidden_layers=4), dtype=torch.bfloat16).eval()

for length in (90, 260):
    openings = torch.randint(3, 32000, (64, 24)).cuda()
    result = model.generate(openings, max_new_tokens=length, do_sample=False, pad_token_id=0, return_dict_in_generate=True, output_scores=True)
    print(tuple(result.sequences.shape), len(result.scores), f"{torch.cuda.memory_allocated() >> 20} MiB")
    del result
