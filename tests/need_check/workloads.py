"""The programs that are scored. The second and third sets were each scored before any tuning on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import diffusers
import peft
import torch
import transformers as hf
from torch.nn import functional

from . import models
from .loops import Workload, generate, in_lightning, inference, plain, sft, trainer, tutorial

BF16 = torch.bfloat16


def decoder(
    config: Any, width: int, depth: int, words: int, dtype: Any = None, **more: Any
) -> Callable[[], Any]:
    attention = more.pop("attention", "sdpa")
    sizes = {
        "hidden_size": width,
        "num_hidden_layers": depth,
        "vocab_size": words,
        "num_attention_heads": width // 64,
    }
    return lambda: hf.AutoModelForCausalLM.from_config(
        config(**sizes, **more, eos_token_id=None),
        dtype=dtype or torch.float32,
        attn_implementation=attention,
    )


def with_lora(build: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: peft.get_peft_model(
        build(), peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
    )


def text(length: int) -> dict[str, tuple[int, ...]]:
    return {"input_ids": (length,), "labels": (length,)}


def images(side: int) -> dict[str, tuple[int, ...]]:
    return {"pixel_values": (3, side, side), "labels": ()}


def llama(width: int, depth: int, words: int, dtype: Any = None, **more: Any) -> Callable[[], Any]:
    return decoder(
        hf.LlamaConfig,
        width,
        depth,
        words,
        dtype,
        intermediate_size=7 * width // 2,
        num_key_value_heads=8,
        **more,
    )


def bert() -> Any:
    return hf.BertForSequenceClassification(
        hf.BertConfig(hidden_size=1024, num_attention_heads=16, intermediate_size=4096)
    )


def vit() -> Any:
    return hf.ViTForImageClassification(hf.ViTConfig(num_labels=1000))


def unet() -> Any:
    down, up = ("DownBlock2D",) * 3 + ("AttnDownBlock2D",), ("AttnUpBlock2D",) + ("UpBlock2D",) * 3
    return diffusers.UNet2DModel(
        block_out_channels=(128, 128, 256, 512), down_block_types=down, up_block_types=up
    )


def denoising(model: Any, batch: Any) -> Any:
    return functional.mse_loss(model(batch["sample"], 10).sample, batch["sample"])


def next_token(logits: Any, labels: Any) -> Any:
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


FIRST = {
    "llama-full": Workload(plain, llama(2048, 8, 32000), 4, text(1024)),
    "llama-state": Workload(plain, llama(2048, 8, 32000, use_cache=False), 1, text(256)),
    "llama-lora": Workload(
        trainer, with_lora(llama(2048, 8, 128256, BF16, use_cache=False)), 8, text(1024), autocast=True
    ),
    "llama-long": Workload(
        trainer,
        with_lora(llama(1024, 4, 128256, BF16)),
        1,
        text(8192),
        autocast=True,
        options={"gradient_checkpointing": True},
    ),
    "sft-long": Workload(
        sft,
        with_lora(llama(2048, 4, 32000, BF16)),
        1,
        text(32768),
        autocast=True,
        options={"max_length": 32768},
    ),
    "llama-eager": Workload(plain, llama(1024, 8, 32000, BF16, attention="eager"), 4, text(2048)),
    "llama-generate": Workload(
        generate, llama(2048, 6, 32000, BF16), 512, {"input_ids": (24,)}, options={"max_new_tokens": 200}
    ),
    "gpt2": Workload(trainer, lambda: hf.GPT2LMHeadModel(hf.GPT2Config()), 16, text(512), autocast=True),
    "bert": Workload(plain, bert, 64, {"input_ids": (256,), "labels": ()}, autocast=True),
    "vit": Workload(in_lightning, vit, 96, images(224)),
    "resnet": Workload(
        plain,
        lambda: hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000)),
        128,
        images(224),
        optimizer="SGD",
        options={"momentum": 0.9},
    ),
    "unet": Workload(plain, unet, 16, {"sample": (3, 128, 128)}, denoising),
    "t5": Workload(
        plain,
        lambda: hf.T5ForConditionalGeneration(hf.T5Config(decoder_start_token_id=0)),
        32,
        {"input_ids": (512,), "labels": (128,)},
    ),
    "small-gpt": Workload(tutorial, models.SmallGpt, 12, text(1024), next_token, autocast=True),
    "bert-inference": Workload(
        inference, bert, 1024, {"input_ids": (256,)}, lambda model, batch: model(**batch).logits
    ),
}

SECOND = {
    "qwen2-full": Workload(
        trainer,
        decoder(
            hf.Qwen2Config,
            896,
            12,
            151936,
            intermediate_size=4864,
            num_key_value_heads=2,
            tie_word_embeddings=True,
        ),
        4,
        text(768),
        autocast=True,
    ),
    "qwen3-sft": Workload(
        sft,
        with_lora(
            decoder(hf.Qwen3Config, 1024, 8, 151936, BF16, intermediate_size=3072, num_key_value_heads=8)
        ),
        16,
        text(1024),
        autocast=True,
    ),
    "mistral-lora": Workload(
        plain,
        with_lora(
            decoder(hf.MistralConfig, 3072, 8, 32000, BF16, intermediate_size=10752, num_key_value_heads=8)
        ),
        6,
        text(1536),
    ),
    "gemma2": Workload(
        plain,
        decoder(
            hf.Gemma2Config,
            1536,
            8,
            256000,
            BF16,
            intermediate_size=6144,
            num_key_value_heads=4,
            head_dim=64,
            attention="eager",
        ),
        3,
        text(1024),
    ),
    "neox-state": Workload(
        plain,
        decoder(hf.GPTNeoXConfig, 2048, 10, 50304, intermediate_size=8192),
        2,
        text(256),
        optimizer="Adam",
    ),
    "opt-generate": Workload(
        generate,
        decoder(hf.OPTConfig, 2048, 6, 50272, BF16, ffn_dim=8192),
        384,
        {"input_ids": (32,)},
        options={"max_new_tokens": 160},
    ),
    "phi-prefill": Workload(
        generate,
        decoder(hf.Phi3Config, 2048, 8, 32064, BF16, intermediate_size=8192, pad_token_id=0),
        48,
        {"input_ids": (2000,)},
        options={"max_new_tokens": 40},
    ),
    "roberta-mlm": Workload(trainer, lambda: hf.RobertaForMaskedLM(hf.RobertaConfig()), 48, text(256)),
    "bart": Workload(
        plain,
        lambda: hf.BartForConditionalGeneration(hf.BartConfig(encoder_layers=6, decoder_layers=6)),
        24,
        {"input_ids": (768,), "labels": (96,)},
        autocast=True,
    ),
    "convnext": Workload(
        plain,
        lambda: hf.ConvNextForImageClassification(hf.ConvNextConfig(num_labels=1000)),
        96,
        images(224),
        autocast=True,
    ),
    "swin": Workload(
        trainer, lambda: hf.SwinForImageClassification(hf.SwinConfig(num_labels=1000)), 64, images(224)
    ),
    "plain-unet": Workload(
        tutorial,
        models.PlainUnet,
        12,
        {"image": (3, 384, 384), "labels": (384, 384)},
        functional.cross_entropy,
        optimizer="Adam",
    ),
    "vgg": Workload(
        in_lightning,
        models.vgg,
        96,
        images(224),
        lambda model, batch: functional.cross_entropy(model(batch["pixel_values"]), batch["labels"]),
        optimizer="SGD",
        options={"momentum": 0.9, "weight_decay": 1e-4},
    ),
    "encoder": Workload(
        plain,
        models.encoder,
        40,
        {"frames": (400, 1024)},
        lambda model, batch: model(batch["frames"]).square().mean(),
    ),
}


def mixer() -> Any:
    blocks = [
        torch.nn.Sequential(
            torch.nn.LayerNorm(2048),
            torch.nn.Linear(2048, 8192),
            torch.nn.GELU(),
            torch.nn.Linear(8192, 2048),
        )
        for _ in range(8)
    ]
    return torch.nn.Sequential(*blocks, torch.nn.Linear(2048, 10))


def whisper() -> Any:
    sizes = {
        "d_model": 512,
        "encoder_layers": 6,
        "decoder_layers": 6,
        "encoder_ffn_dim": 2048,
        "decoder_ffn_dim": 2048,
    }
    return hf.WhisperForConditionalGeneration(
        hf.WhisperConfig(**sizes, encoder_attention_heads=8, decoder_attention_heads=8)
    )


def diffusion_transformer() -> Any:
    return diffusers.DiTTransformer2DModel(
        num_attention_heads=12, attention_head_dim=64, num_layers=12, out_channels=4
    )


def with_classes(model: Any, batch: Any) -> Any:
    output = model(batch["sample"], timestep=batch["labels"], class_labels=batch["labels"]).sample
    return functional.mse_loss(output, batch["sample"])


THIRD = {
    "olmo2": Workload(
        trainer,
        decoder(hf.Olmo2Config, 1024, 12, 100352, intermediate_size=4096),
        8,
        text(1024),
        autocast=True,
        options={"gradient_accumulation_steps": 2},
    ),
    "starcoder2-lora": Workload(
        trainer,
        with_lora(
            decoder(hf.Starcoder2Config, 2048, 10, 49152, BF16, intermediate_size=8192, num_key_value_heads=2)
        ),
        4,
        text(2048),
        autocast=True,
    ),
    "granite-checkpointed": Workload(
        trainer,
        decoder(hf.GraniteConfig, 1536, 10, 49152, BF16, intermediate_size=4096),
        16,
        text(1024),
        options={"gradient_checkpointing": True},
    ),
    "falcon-generate": Workload(
        generate,
        decoder(hf.FalconConfig, 2048, 6, 65024, BF16, multi_query=False),
        256,
        {"input_ids": (200,)},
        options={"max_new_tokens": 150},
    ),
    "distilbert": Workload(
        in_lightning,
        lambda: hf.DistilBertForSequenceClassification(hf.DistilBertConfig()),
        128,
        {"input_ids": (384,), "labels": ()},
        autocast=True,
    ),
    "electra-tokens": Workload(
        trainer,
        lambda: hf.ElectraForTokenClassification(
            hf.ElectraConfig(hidden_size=768, num_attention_heads=12, intermediate_size=3072)
        ),
        40,
        text(512),
    ),
    "whisper": Workload(plain, whisper, 16, {"input_features": (80, 3000), "labels": (128,)}, autocast=True),
    "dinov2": Workload(
        plain, lambda: hf.Dinov2ForImageClassification(hf.Dinov2Config(num_labels=100)), 72, images(224)
    ),
    "regnet": Workload(
        plain,
        lambda: hf.RegNetForImageClassification(hf.RegNetConfig(num_labels=1000)),
        64,
        images(224),
        optimizer="SGD",
        options={"momentum": 0.9},
    ),
    "dit": Workload(
        plain, diffusion_transformer, 96, {"sample": (4, 32, 32), "labels": ()}, with_classes, autocast=True
    ),
    "mixer": Workload(
        tutorial,
        mixer,
        8192,
        {"features": (2048,), "labels": ()},
        functional.cross_entropy,
        optimizer="RMSprop",
    ),
    "vit-inference": Workload(
        inference, vit, 768, {"pixel_values": (3, 224, 224)}, lambda model, batch: model(**batch).logits
    ),
}
