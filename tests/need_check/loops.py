"""The ways in which people train and run a model. Each takes the advice that it is to follow."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import datasets
import lightning
import tokenizers
import torch
import transformers
import trl

from .advice import Advice

STEPS = 3


@dataclass
class Workload:
    loop: Callable[[Workload, Advice], None]
    build: Callable[[], Any]
    batch: int
    # The shape of one sample's inputs, by name. Those whose names end in `ids` or `labels` are integers.
    inputs: dict[str, tuple[int, ...]]
    loss: Callable[[Any, dict[str, Any]], Any] = lambda model, batch: model(**batch).loss
    autocast: bool = False
    optimizer: str = "AdamW"
    options: dict[str, Any] = field(default_factory=dict)

    def model(self) -> Any:
        with torch.device("cuda"):
            return self.build()

    def samples(self, count: int) -> dict[str, Any]:
        def of(name: str, shape: tuple[int, ...]) -> Any:
            is_integer = name.endswith(("ids", "labels"))
            return torch.ones(count, *shape, dtype=torch.long) if is_integer else torch.empty(count, *shape)

        return {name: of(name, shape) for name, shape in self.inputs.items()}

    def on_card(self, advice: Advice) -> dict[str, Any]:
        samples = self.samples(advice.batch(self.batch))
        return {name: advice.cut(value).cuda() for name, value in samples.items()}

    def dataset(self, advice: Advice) -> list[dict[str, Any]]:
        sample = {name: advice.cut(value)[0] for name, value in self.samples(1).items()}
        return [sample] * (2 * STEPS * self.batch)


def plain(work: Workload, advice: Advice) -> None:
    model = advice.change(work.model().train())
    optimizer = advice.optimizer(model, work.optimizer, **work.options)
    for _ in range(STEPS):
        # The third batch of a step needs no more than the second.
        for _ in range(min(advice.accumulation(), 3)):
            batch = work.on_card(advice)
            with advice.autocast(work.autocast):
                loss = work.loss(model, batch)
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def tutorial(work: Workload, advice: Advice) -> None:
    """It keeps the model's output, and clears the gradients only just before backward."""
    model = advice.change(work.model().train())
    optimizer = advice.optimizer(model, work.optimizer, **work.options)
    accumulation = min(advice.accumulation(), 3)
    for step in range(STEPS * accumulation):
        inputs, targets = work.on_card(advice).values()
        with advice.autocast(work.autocast):
            outputs = model(inputs)
            loss = work.loss(outputs, targets)
        if step % accumulation == 0:
            optimizer.zero_grad()
        loss.backward()
        if (step + 1) % accumulation == 0:
            optimizer.step()


def _training_arguments(work: Workload, advice: Advice, kind: Any) -> Any:
    own = {"per_device_train_batch_size": work.batch, "bf16": work.autocast, **work.options}
    quiet = {"output_dir": "out", "report_to": [], "save_strategy": "no", "disable_tqdm": True}
    return kind(max_steps=2, dataloader_pin_memory=False, **quiet, **advice.arguments(kind.__name__, **own))


def trainer(work: Workload, advice: Advice) -> None:
    model = advice.change(work.model())
    arguments = _training_arguments(work, advice, transformers.TrainingArguments)
    transformers.Trainer(model=model, args=arguments, train_dataset=work.dataset(advice)).train()


def sft(work: Workload, advice: Advice) -> None:
    model = advice.change(work.model())
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "<eos>": 1, "<unk>": 2}, "<unk>"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<eos>"
    )
    texts = datasets.Dataset.from_dict({"input_ids": [[5] * work.inputs["input_ids"][0]] * (4 * work.batch)})
    arguments = _training_arguments(work, advice, trl.SFTConfig)
    trl.SFTTrainer(model=model, args=arguments, train_dataset=texts, processing_class=tokenizer).train()


class Lit(lightning.LightningModule):
    def __init__(self, net: Any, work: Workload, advice: Advice) -> None:
        super().__init__()
        self.net, self.work, self.advice = net, work, advice

    def training_step(self, batch: Any) -> Any:
        return self.work.loss(self.net, batch)

    def configure_optimizers(self) -> Any:
        return self.advice.optimizer(self, self.work.optimizer, **self.work.options)


def in_lightning(work: Workload, advice: Advice) -> None:
    model = Lit(work.model().train(), work, advice)
    advice.change(model)
    loader = torch.utils.data.DataLoader(work.dataset(advice), batch_size=advice.batch(work.batch))
    arguments = advice.arguments("Trainer", precision="bf16-mixed" if work.autocast else "32-true")
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_steps=2, devices=1, enable_model_summary=False, **quiet, **arguments).fit(
        model, loader
    )


def inference(work: Workload, advice: Advice) -> None:
    model = advice.change(work.model().eval())
    with torch.no_grad():
        for _ in range(2):
            batch = work.on_card(advice)
            work.loss(model, batch)


def generate(work: Workload, advice: Advice) -> None:
    model = advice.change(work.model().eval())
    arguments = advice.arguments("generate", **work.options)
    # Simulated kernels do not run, so the flag that says whether all sequences have ended is meaningless.
    steps = itertools.count()
    model._has_unfinished_sequences = lambda *_, **__: next(steps) < arguments["max_new_tokens"]
    prompts = work.on_card(advice)["input_ids"]
    model.generate(
        prompts, attention_mask=torch.ones_like(prompts), do_sample=False, pad_token_id=0, **arguments
    )
