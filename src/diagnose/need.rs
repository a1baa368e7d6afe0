//! How much more the failing step needed. A fault is the cause only if the step would fit without it,
//! and the refused request is seldom the step's last.

use rustc_hash::FxHashSet;

use super::context::{Refusal, RuleContext};
use crate::frameworks::{Category, Phase, Task, state_tensors_of_optimizer};
use crate::model::{HolderPath, Holders, Lifetime};
use crate::trace::census::Sort;
use crate::trace::{Tensor, bytes_of};

/// With nothing better to go by, a step is taken to need a tenth more than it has so far.
const UNKNOWN_REST: u64 = 10;
/// A KV cache grows with each token, so it is taken to need a quarter more whatever fitted before.
const KV_CACHE_TO_COME: u64 = 4;
/// Fewer modules of one class side by side are not a stack of layers.
const FEWEST_LAYERS: usize = 3;

/// One of a model's repeated layers.
#[derive(Debug, Clone)]
pub struct ModelLayer {
    pub path: HolderPath,
    /// From 0.
    pub position: usize,
    pub count: usize,
}

#[derive(Debug)]
pub struct Need {
    /// The shortfall and the rest of the step.
    pub bytes: u64,
    /// What the step has so far, with the request.
    pub step: u64,
    /// How many earlier steps got past this point, with a request about as large.
    pub times_fitted: usize,
    /// The gradients and optimizer state that have yet to be made.
    pub state_to_come: u64,
    /// Where the forward pass was.
    pub layer: Option<ModelLayer>,
}

impl Need {
    pub fn of(context: &RuleContext<'_>, refusal: &Refusal<'_>) -> Self {
        let in_flight = context.unexplained(|block| context.category(block).is_in_flight());
        let step = bytes_of(&in_flight) + refusal.request;
        if !refusal.by_pool {
            return Self { bytes: refusal.shortfall(), step, times_fitted: 0, state_to_come: 0, layer: None };
        }
        let earlier = earlier_requests(context, refusal);
        let (layer, later_layers) = later_layers(context, refusal, &in_flight).unzip();
        let state_to_come = state_to_come(context, refusal, &in_flight);
        let rest = match earlier.last() {
            Some(last) => rise_after(context, last),
            None => {
                // Backward frees the activations as it makes the gradients, and the optimizer comes later.
                let by_state = state_to_come.saturating_sub(step);
                later_layers.unwrap_or(0).max(by_state).max(step / UNKNOWN_REST)
            }
        };
        let kv_cache = bytes_of(&context.unexplained(|block| context.category(block) == Category::KvCache));
        let rest = rest.max(kv_cache / KV_CACHE_TO_COME);
        Self { bytes: refusal.shortfall() + rest, step, times_fitted: earlier.len(), state_to_come, layer }
    }
}

/// The tensors that this very point of the program made in earlier steps: the same stack inside the same
/// modules, and about as large.
fn earlier_requests<'a>(context: &'a RuleContext<'_>, refusal: &Refusal<'_>) -> Vec<&'a Lifetime> {
    let scopes = context.scopes();
    let history = context.history;
    let chain = scopes.chain(refusal.scope());
    let explained = context.explained.borrow();
    let last_backward = history.backward.last().copied().unwrap_or(0);
    let is_in_backward = refusal.activity.is_in(Task::Backward);
    let is_training = refusal.modes.is_some_and(|modes| modes.grad)
        && context.holders.and_then(Holders::is_backward_coming) == Some(true);
    let is_of_earlier_step = |lifetime: &&Lifetime| {
        let is_over = lifetime.freed.is_some() || explained.contains(&lifetime.tensor.serial);
        let is_before_this_step = !(is_training || is_in_backward) || lifetime.tensor.serial <= last_backward;
        is_over && is_before_this_step && !history.precedes(lifetime.tensor.serial)
    };
    let is_alike = |lifetime: &&Lifetime| {
        scopes.chain(lifetime.tensor.scope) == chain && lifetime.tensor.size >= refusal.request / 4 * 3
    };
    history.made_by(refusal.stack()).filter(is_alike).filter(is_of_earlier_step).collect()
}

/// How far memory rose above its level just after `lifetime` was made, less what has stayed since.
fn rise_after(context: &RuleContext<'_>, lifetime: &Lifetime) -> u64 {
    let level = lifetime.live_after();
    let mut stayed = 0;
    let mut rise = 0;
    for later in context.history.between(lifetime.tensor.serial, u64::MAX) {
        if later.freed.is_none() {
            stayed += later.tensor.size;
        }
        rise = rise.max(later.live_after().saturating_sub(level + stayed));
    }
    rise
}

/// The layer that was running, and what those after it will keep if they are like those before it.
fn later_layers(
    context: &RuleContext<'_>,
    refusal: &Refusal<'_>,
    in_flight: &[Tensor],
) -> Option<(ModelLayer, u64)> {
    let holders = context.holders?;
    let scopes = context.scopes();
    if refusal.activity.is_in(Task::Backward) {
        return None;
    }
    let running: Vec<u64> = scopes.modules(refusal.scope()).map(|call| call.address).collect();
    let (address, node, layers) = running.iter().rev().find_map(|&address| {
        let node = holders.module_at(address)?;
        let layers = holders.modules_like(node);
        if layers.len() >= FEWEST_LAYERS { Some((address, node, layers)) } else { None }
    })?;
    let position = layers.iter().position(|&it| it == address)?;
    let bytes_in = |modules: &[u64], test: &dyn Fn(&Tensor) -> bool| -> u64 {
        let is_theirs =
            |block: &Tensor| scopes.modules(block.scope).any(|call| modules.contains(&call.address));
        in_flight.iter().filter(|block| is_theirs(block) && test(block)).map(|block| block.size).sum()
    };
    let each = match position {
        // All that is known of a layer is what the first has saved so far.
        0 => bytes_in(&[address], &|block| context.category(block) != Category::Temporaries),
        _ => bytes_in(&layers[..position], &|_| true) / position as u64,
    };
    let layer = ModelLayer { path: holders.path_to(node), position, count: layers.len() };
    Some((layer, each * (layers.len() - position - 1) as u64))
}

fn state_to_come(context: &RuleContext<'_>, refusal: &Refusal<'_>, in_flight: &[Tensor]) -> u64 {
    let Some(holders) = context.holders else { return 0 };
    let activity = refusal.activity;
    let of_category = |category| bytes_of(&context.unexplained(|block| context.category(block) == category));
    let gradients = of_category(Category::Gradients);
    let all_gradients = if activity.phase == Phase::Optimizer {
        gradients
    } else if activity.is_in(Task::Backward) || holders.is_backward_coming() == Some(true) {
        // A teacher's weights may want gradients too, but it is not run with them on.
        let with_grad = in_flight.iter().filter(|block| context.modes(block).is_some_and(|modes| modes.grad));
        let scopes = context.scopes();
        let models: FxHashSet<u64> =
            with_grad.filter_map(|block| Some(scopes.modules(block.scope).last()?.address)).collect();
        let is_trained = |block: &Tensor| {
            holders.is_trained(block.serial)
                && holders.modules_above(block.serial).any(|it| models.contains(&it))
        };
        bytes_of(&context.unexplained(is_trained)).max(gradients)
    } else {
        return 0;
    };
    let copies =
        holders.all_of(Sort::Optimizer).map(|(_, node)| state_tensors_of_optimizer(&node.type_name)).max();
    let all_state = all_gradients * copies.unwrap_or(0);
    all_gradients - gradients + all_state.saturating_sub(of_category(Category::OptimizerState))
}
