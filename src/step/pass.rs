//! Finds the forward and backward passes of a step in the history.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::stop::Stop;
use crate::frameworks::{Category, Phase, Task};
use crate::model::Lifetime;

/// The tensors that one step has made.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub forward: &'a [Lifetime],
    /// `None` before `backward()` is called.
    pub backward: Option<&'a [Lifetime]>,
}

impl<'a> Pass<'a> {
    /// The one in progress.
    pub fn current(stop: &Stop<'a>, is_training: bool) -> Option<Self> {
        let calls = stop.history.backward.len();
        if stop.is_past_forward() {
            return Self::ending_in(stop, calls.checked_sub(1)?);
        }
        let since = stop.history.between(stop.history.backward.last().copied().unwrap_or(0), u64::MAX);
        let forward = if is_training { from_first_saved(stop, since) } else { this_call(stop, since) };
        Some(Self { forward, backward: None })
    }

    /// The last one that finished its backward pass.
    pub fn previous(stop: &Stop<'a>) -> Option<Self> {
        let current = usize::from(stop.is_past_forward());
        Self::ending_in(stop, stop.history.backward.len().checked_sub(1 + current)?)
    }

    fn ending_in(stop: &Stop<'a>, call: usize) -> Option<Self> {
        let calls = &stop.history.backward;
        let before = call.checked_sub(1).map_or(0, |earlier| calls[earlier]);
        // The history may begin in the middle of its first step.
        if call == 0 && stop.history.began > 0 {
            return None;
        }
        let forward = from_first_saved(stop, stop.history.between(before, calls[call].saturating_add(1)));
        let after = stop.history.between(calls[call], calls.get(call + 1).map_or(u64::MAX, |&next| next));
        let is_backward = |it: &Lifetime| stop.activity_of(&it.tensor).is_in(Task::Backward);
        let backward = &after[..after.iter().rposition(is_backward).map_or(0, |last| last + 1)];
        (!forward.is_empty()).then_some(Self { forward, backward: Some(backward) })
    }

    /// The serial of its first tensor.
    pub fn start(&self) -> u64 {
        self.forward.first().map_or(u64::MAX, |first| first.tensor.serial)
    }

    /// How much larger this pass is than `whole`, by the tensors that both made at the same points. `None`
    /// if they are passes of different things.
    pub fn size_against(&self, whole: &Self, stop: &Stop<'_>) -> Option<f64> {
        let largest_by_point = |blocks: &[Lifetime]| {
            let categories = stop.classifier.of_all(blocks.iter().map(|it| &it.tensor));
            let mut sizes = FxHashMap::<_, u64>::default();
            for (it, _) in blocks.iter().zip(categories).filter(|&(_, it)| it != Category::AutocastCopies) {
                let size = sizes
                    .entry((it.tensor.stack, stop.classifier.scopes.chain(it.tensor.scope)))
                    .or_default();
                *size = it.tensor.requested_size().max(*size);
            }
            sizes
        };
        let (ours, theirs) = (largest_by_point(self.forward), largest_by_point(whole.forward));
        let mut ratios: Vec<(f64, f64)> = Vec::new();
        for (point, &size) in &ours {
            ratios.extend(theirs.get(point).map(|&other| (size as f64 / other.max(1) as f64, size as f64)));
        }
        ratios.sort_by(|one, other| one.0.total_cmp(&other.0));
        // The median by bytes, which a library's workspace at its first use does not move.
        let half = ours.values().map(|&size| size as f64).sum::<f64>() / 2.0;
        let mut below = 0.0;
        ratios.into_iter().find_map(|(ratio, size)| {
            below += size;
            (below >= half).then_some(ratio)
        })
    }
}

/// From the first tensor that a model made with gradients on.
fn from_first_saved<'a>(stop: &Stop<'_>, blocks: &'a [Lifetime]) -> &'a [Lifetime] {
    let begins = |it: &Lifetime| {
        let activity = stop.activity_of(&it.tensor);
        let has_grad = stop.classifier.scopes.modes(it.tensor.scope).is_some_and(|modes| modes.grad);
        activity.phase == Phase::Forward
            && !activity.is_in(Task::Backward)
            && (has_grad || activity.is_in(Task::Compiled))
    };
    &blocks[blocks.iter().position(begins).unwrap_or(blocks.len())..]
}

/// Those of the outermost call that is running.
pub fn this_call<'a>(stop: &Stop<'_>, blocks: &'a [Lifetime]) -> &'a [Lifetime] {
    let outermost = |scope| stop.classifier.scopes.modules(scope).last().map(|call| call.address);
    let running = outermost(stop.failure.scope);
    let outside = blocks.iter().rposition(|it| running.is_none() || outermost(it.tensor.scope) != running);
    &blocks[outside.map_or(0, |last| last + 1)..]
}

/// The most bytes of `blocks` that were live together.
pub fn most_at_once<'a>(blocks: impl Iterator<Item = &'a Lifetime>) -> f64 {
    let mut frees = BinaryHeap::new();
    let (mut live, mut most) = (0.0, 0.0);
    for block in blocks {
        while let Some(&Reverse((freed, size))) = frees.peek()
            && freed < block.tensor.serial
        {
            frees.pop();
            live -= size as f64;
        }
        frees.extend(block.freed.map(|freed| Reverse((freed, block.tensor.size))));
        live += block.tensor.size as f64;
        most = f64::max(most, live);
    }
    most
}
