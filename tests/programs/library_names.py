"""Gives each argument, and looks up each method, that frameworks/settings.rs names, in the real library."""

import functools
import inspect
import re
import sys

import diffusers
import lightning
import peft
import torch
import torch.utils.checkpoint
import transformers
import trl

ARGUMENTS = {
    "Trainer": transformers.TrainingArguments,
    "TrainerEvaluation": transformers.TrainingArguments,
    "SftTrainer": trl.SFTConfig,
}
MODELS = {
    "PyTorch": torch.nn.Module,
    "TransformersModel": transformers.PreTrainedModel,
    "DiffusersModel": diffusers.ModelMixin,
    "Pipeline": diffusers.AutoencoderKL,
}
ddp = inspect.signature(torch.nn.parallel.DistributedDataParallel).bind_partial
CALLEES = {
    "{optimizer}": functools.partial(torch.optim.AdamW, [torch.zeros(1, device="cuda")]),
    "Trainer": functools.partial(lightning.Trainer, logger=False),
    "DistributedDataParallel": ddp,
    # It hands what it does not know to DDP.
    "DDPStrategy": lambda **arguments: ddp(
        **lightning.pytorch.strategies.DDPStrategy(**arguments)._ddp_kwargs
    ),
    "generate": lambda **arguments: [getattr(transformers.GenerationConfig(), name) for name in arguments],
}
TEXT = r'"((?:[^"\\]|\\.)*)"'

source = open(sys.argv[1]).read().partition("const SPELLINGS")[2].partition("];")[0]
rows = re.findall(rf"Api::(\w+),\s*(?:Argument\({TEXT}, {TEXT}\)|Words\(\s*{TEXT})", source)
assert len(rows) == source.count("Setting::")
for api, callee, argument, words in rows:
    argument, words = (text.replace("\\", "").replace("{n}", "2") for text in (argument, words))
    if callee:
        (ARGUMENTS[api] if callee == "{arguments}" else CALLEES[callee])(**eval(f"dict({argument})"))
    for method in re.findall(r"`\{model\}\.(\w+)\(", words):
        assert callable(getattr(MODELS[api], method))
    for name in re.findall(r"`(torch[\w.]+)", words):
        assert callable(eval(name))
    for name in re.findall(r"(get_peft_model|LoraConfig)\(", words):
        assert callable(getattr(peft, name))
print(len(rows))
