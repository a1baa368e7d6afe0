//! How each remedy for work that does not fit is written in each library.

/// Something that makes a step smaller, from the cheapest to the one that changes the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    /// Checkpointing is on, and does nothing in eval mode.
    TrainingMode,
    FusedOptimizer,
    BucketView,
    Sdpa,
    VaeSlicing,
    Batch,
    Accumulation,
    Checkpointing,
    MixedPrecision,
    NewTokens,
    Adafactor,
    Lora,
    Length,
}

/// What a program trains or runs its model with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    /// Transformers' `Trainer`, and TRL's that derive from it.
    Trainer,
    TrainerEvaluation,
    SftTrainer,
    Lightning,
    Generate,
    Pipeline,
    TransformersModel,
    DiffusersModel,
    PyTorch,
}

/// Each may have `{n}` for a number, and `{model}`, `{layers}`, `{optimizer}` and `{arguments}` for the
/// program's own names.
#[derive(Debug, Clone, Copy)]
pub enum Spelling {
    /// A callee, and a keyword argument of it.
    Argument(&'static str, &'static str),
    Words(&'static str),
}

use Spelling::{Argument, Words};

/// The first row whose API the program uses applies. `tests/test_need.py` holds each against the real library.
const SPELLINGS: &[(Setting, Api, Spelling)] = &[
    (
        Setting::TrainingMode,
        Api::PyTorch,
        Words("call `{model}.train()` before this step, so that checkpointing takes effect"),
    ),
    (Setting::FusedOptimizer, Api::Trainer, Argument("{arguments}", "optim=\"adamw_torch_fused\"")),
    (Setting::FusedOptimizer, Api::PyTorch, Argument("{optimizer}", "fused=True")),
    (Setting::BucketView, Api::Lightning, Argument("DDPStrategy", "gradient_as_bucket_view=True")),
    (Setting::BucketView, Api::PyTorch, Argument("DistributedDataParallel", "gradient_as_bucket_view=True")),
    (
        Setting::Sdpa,
        Api::TransformersModel,
        Words("call `{model}.set_attn_implementation(\"sdpa\")`, which keeps no attention scores"),
    ),
    (
        Setting::VaeSlicing,
        Api::Pipeline,
        Words("call `{model}.enable_slicing()`, to decode one image at a time"),
    ),
    (Setting::Batch, Api::Trainer, Argument("{arguments}", "per_device_train_batch_size={n}")),
    (Setting::Batch, Api::TrainerEvaluation, Argument("{arguments}", "per_device_eval_batch_size={n}")),
    (Setting::Batch, Api::Generate, Words("give generate() a batch of {n} at a time")),
    (Setting::Batch, Api::Pipeline, Words("ask the pipeline for a batch of {n} at a time")),
    (Setting::Batch, Api::PyTorch, Words("use a batch of {n}")),
    (Setting::Accumulation, Api::Trainer, Argument("{arguments}", "gradient_accumulation_steps={n}")),
    (Setting::Accumulation, Api::Lightning, Argument("Trainer", "accumulate_grad_batches={n}")),
    (
        Setting::Accumulation,
        Api::PyTorch,
        Words("add up the gradients of {n} batches for each step of the optimizer"),
    ),
    (Setting::Checkpointing, Api::Trainer, Argument("{arguments}", "gradient_checkpointing=True")),
    (Setting::Checkpointing, Api::TransformersModel, Words("call `{model}.gradient_checkpointing_enable()`")),
    (Setting::Checkpointing, Api::DiffusersModel, Words("call `{model}.enable_gradient_checkpointing()`")),
    (
        Setting::Checkpointing,
        Api::PyTorch,
        Words(
            "call each layer of {layers} through `torch.utils.checkpoint.checkpoint(layer, ..., use_reentrant=False)`",
        ),
    ),
    (Setting::MixedPrecision, Api::Trainer, Argument("{arguments}", "bf16=True")),
    (Setting::MixedPrecision, Api::Lightning, Argument("Trainer", "precision=\"bf16-mixed\"")),
    (
        Setting::MixedPrecision,
        Api::PyTorch,
        Words("run the forward pass under `torch.autocast(\"cuda\", dtype=torch.bfloat16)`"),
    ),
    (Setting::NewTokens, Api::Generate, Argument("generate", "max_new_tokens={n}")),
    (Setting::Length, Api::SftTrainer, Argument("{arguments}", "max_length={n}")),
    (Setting::Length, Api::PyTorch, Words("cut the sequences to {n} tokens")),
    (Setting::Adafactor, Api::Trainer, Argument("{arguments}", "optim=\"adafactor\"")),
    (
        Setting::Adafactor,
        Api::PyTorch,
        Words("train with `torch.optim.Adafactor` (PyTorch 2.5 or later), which keeps almost no state"),
    ),
    (
        Setting::Lora,
        Api::TransformersModel,
        Words(
            "train only adapters, with PEFT's `get_peft_model({model}, LoraConfig(target_modules=\"all-linear\"))`",
        ),
    ),
];

impl Setting {
    /// `None` if none of `apis` has it.
    pub fn spelling(self, apis: &[Api]) -> Option<Spelling> {
        let applies = |(setting, api, _): &&(Self, Api, Spelling)| *setting == self && apis.contains(api);
        SPELLINGS.iter().find(applies).map(|&(.., spelling)| spelling)
    }

    /// What it costs in speed, effort and risk to the results. Only the order of sums of these matters.
    pub fn cost(self) -> f64 {
        match self {
            Self::TrainingMode | Self::Accumulation => 0.0,
            Self::FusedOptimizer | Self::BucketView | Self::Sdpa | Self::VaeSlicing => 1.0,
            Self::Batch => 2.0,
            Self::Checkpointing => 4.5,
            Self::MixedPrecision => 8.0,
            Self::NewTokens => 12.0,
            Self::Adafactor => 16.0,
            Self::Lora => 24.0,
            Self::Length => 30.0,
        }
    }
}

/// The class that a model derives from, its API, and the flag by which it supports checkpointing.
pub const MODEL_CLASSES: [(&str, Api, &str); 2] = [
    ("PreTrainedModel", Api::TransformersModel, "supports_gradient_checkpointing"),
    ("ModelMixin", Api::DiffusersModel, "_supports_gradient_checkpointing"),
];
