//! Nothing is wasted: the work itself does not fit.

use std::collections::BTreeMap;

use super::finding::{Finding, Kind};
use super::scene::{Refusal, Scene, bytes_of};
use crate::model::{Group, Holders, Role, Use, is_torch_allocator};
use crate::trace::Tensor;
use crate::units::size;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Weights,
    Gradients,
    OptimizerState,
    Activations,
    OptimizerTemporaries,
    Temporaries,
    Other,
}

impl Part {
    fn of(scene: &Scene<'_>, block: &Tensor) -> Self {
        let in_optimizer = scene.passes_through(block.stack, "/torch/optim/")
            && !scene.is_inside(block.stack, "forward")
            && !scene.names.is_backward(block.stack);
        match scene.role(block) {
            Some(Role::Weight) => Self::Weights,
            Some(Role::Gradient) => Self::Gradients,
            Some(Role::OptimizerState) => Self::OptimizerState,
            Some(Role::SavedForBackward) => Self::Activations,
            None if in_optimizer && scene.is_inside(block.stack, "_init_group") => Self::OptimizerState,
            None if in_optimizer => Self::OptimizerTemporaries,
            None if scene.is_inside(block.stack, "_apply")
                || scene.is_inside(block.stack, "__init__")
                    && scene.passes_through(block.stack, "/torch/nn/") =>
            {
                Self::Weights
            }
            None if scene.names.is_backward(block.stack) || scene.is(Holders::is_inside_forward, block) => {
                Self::Temporaries
            }
            None if scene.is_inside(block.stack, "forward") => Self::Activations,
            None => Self::Other,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Weights => "weights",
            Self::Gradients => "gradients",
            Self::OptimizerState => "optimizer state",
            Self::Activations => "activations",
            Self::OptimizerTemporaries => "the optimizer's temporaries",
            Self::Temporaries => "temporaries",
            Self::Other => "inputs and other tensors",
        }
    }
}

pub fn find(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Finding {
    let mut parts = BTreeMap::<Part, u64>::new();
    scene.tensors.iter().for_each(|block| *parts.entry(Part::of(scene, block)).or_default() += block.size);
    let is_uncached = scene.process.has_uncached_tensors(scene.device);
    let is_tensor = |group: &Group| {
        group.what == Use::Tensors
            || (is_uncached && is_torch_allocator(&scene.process.stacks, group.origin.native))
    };
    let from_driver = || refusal.breakdown.groups.iter().filter(|group| !is_tensor(group));
    let (tensors, native) = (bytes_of(&scene.tensors), from_driver().map(|group| group.bytes).sum::<u64>());

    let mut finding =
        Finding::new(Kind::WorkingSet, tensors + native + refusal.request, "the work does not fit");
    finding.add_sites(scene.names.site(refusal.origin()));
    let origins = scene.tensors.iter().map(|block| (block.origin(), block.size));
    scene.locate(&mut finding, origins.chain(from_driver().map(|group| (group.origin.clone(), group.bytes))));
    finding.set_holders(&scene.holders.map(|holders| holders.of(&scene.tensors)).unwrap_or_default());

    let mut listed: Vec<(u64, &str)> = parts
        .iter()
        .map(|(part, &bytes)| (bytes, part.name()))
        .chain([(native, "driver allocations")])
        .collect();
    listed.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
    let listed: Vec<String> = listed
        .iter()
        .filter(|(bytes, _)| *bytes > (tensors + native) / 100)
        .map(|(bytes, name)| format!("{} of {name}", size(*bytes)))
        .collect();
    let named: u64 =
        scene.tensors.iter().filter(|block| scene.is(Holders::is_known, block)).map(|block| block.size).sum();
    let is_blind = named < tensors / 2 && scene.holders.is_none_or(|holders| holders.problem.is_some());
    if is_blind {
        finding.title = "the work probably does not fit".into();
    }
    finding.say(match is_blind {
        true => "Nothing was seen to grow, but without its variables a leftover cannot be ruled out.",
        false => "No leak or leftover was found that would explain it.",
    });
    if !listed.is_empty() {
        finding.say(format!("It holds {}.", listed.join(", ")));
    }
    if refusal.request > refusal.free {
        finding.say(format!("This request was {} short, and more may follow it.", size(refusal.shortfall())));
    }

    let sum = |wanted: &[Part]| wanted.iter().filter_map(|part| parts.get(part)).sum::<u64>();
    let state = sum(&[Part::Weights, Part::Gradients, Part::OptimizerState, Part::OptimizerTemporaries]);
    let stack = refusal.origin().python;
    let has_trained = !scene.history.backward.is_empty();
    finding.fix = if native > tensors {
        "Allocate less at once, free buffers before making the next, or use a larger GPU."
    } else if scene.is_inside(stack, "_multi_tensor_") {
        "Pass fused=True or foreach=False to the optimizer. Its default step makes a temporary copy of every parameter at once. A smaller batch would not help."
    } else if state > tensors / 3 * 2 && has_trained {
        "Shrink what does not depend on the batch: train fewer weights (LoRA, frozen layers), use an 8-bit or stateless optimizer, or shard with FSDP. A smaller batch would not help much."
    } else if state > tensors / 3 * 2 {
        "Load the model in 16 bits or quantised, or spread it over several GPUs. A smaller batch would not help much."
    } else if sum(&[Part::Activations]) > tensors / 3 && !has_trained {
        "If this is inference, run it under torch.no_grad(). Otherwise use a smaller batch with gradient accumulation, activation checkpointing or mixed precision."
    } else if has_trained {
        "Use a smaller batch with gradient accumulation, activation checkpointing or mixed precision."
    } else {
        "Work on less at once, or in a smaller dtype, and keep the rest on the host."
    }
    .into();
    finding
}
