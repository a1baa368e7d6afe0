//! Something large that the program has finished with, and still holds.

use rustc_hash::FxHashSet;

use super::finding::{Finding, Kind, holds, subject};
use super::scene::{Scene, bytes_of};
use crate::model::{Holders, Role, is_loading_a_file};
use crate::trace::Tensor;
use crate::trace::census::Sort;
use crate::units::{duration, seconds, size};

/// An exception keeps its traceback, and that keeps every variable of the calls that it ended.
pub fn find_in_exception(scene: &Scene<'_>) -> Option<Finding> {
    let blocks = scene.unexplained(|block| scene.is(Holders::is_held_by_exception, block));
    let mut finding = start(scene, &blocks, "an old exception keeps a failed attempt's tensors alive")?;
    let holder = finding.holders.first().cloned().unwrap_or_default();
    finding.say(format!("{} is held only through an exception's traceback: {holder}.", size(finding.bytes)));
    finding.fix = match holder.contains(" being handled") {
        true => "Retry after the except block has ended, not inside it. Until then the exception keeps those variables.",
        false => "Keep str(error) instead of the exception, or call traceback.clear_frames(error.__traceback__).",
    }
    .into();
    Some(conclude(scene, finding, &blocks))
}

pub fn find(scene: &Scene<'_>) -> Option<Finding> {
    let finished = scene.unexplained(|block| scene.is(Holders::is_finished_with, block));
    let evidence = [
        (finished, "As far as its bytecode shows, the running code never reads it again."),
        (orphaned_weights(scene), "These are weights that no model has any more."),
        (superseded(scene), "The line that made it has since run again, so it is probably a leftover."),
        (
            earlier_models(scene),
            "It was loaded for earlier work, and another has been loaded since, so it is probably a leftover.",
        ),
        (
            second_copy_of_weights(scene),
            "It was loaded from a file and has the weights' shapes, so it is probably a checkpoint.",
        ),
    ];
    // Of two that explain about as much, the earlier is the surer.
    let most = evidence.iter().map(|(blocks, _)| bytes_of(blocks)).max()?;
    let (blocks, reason) = evidence.into_iter().find(|(blocks, _)| bytes_of(blocks) >= most / 3 * 2)?;
    let blocks = with_their_companions(scene, blocks);
    let mut finding = start(scene, &blocks, "an old object is still on the GPU")?;
    let holders = scene.holders.map(|holders| holders.of(&blocks)).unwrap_or_default();
    let (holder, name) = (holders.first(), subject(holders.first()));
    finding.say(format!("{name} {} {}. {reason}", holds(holder, finding.bytes), size(finding.bytes)));
    let others: Vec<String> = holders.iter().skip(1).take(2).map(|other| subject(Some(other))).collect();
    if !others.is_empty() {
        finding.say(format!("Some or all of it is also held by {}.", others.join(" and ")));
    }
    let variable = holder.map(|holder| holder.unread.rsplit("(): ").next().unwrap_or_default());
    finding.fix = match variable {
        _ if is_loaded(scene, &blocks[0]) && !scene.is_model_state(&blocks[0]) => {
            "Load it with map_location=\"cpu\", or delete it once you have restored from it.".to_owned()
        }
        _ if holder.is_some_and(|holder| holder.is_in_cache) => {
            "Clear the cache before loading the next, or give it a smaller maxsize.".to_owned()
        }
        Some(variable) if !variable.is_empty() && scene.is(Holders::is_finished_with, &blocks[0]) => {
            format!("Once you are done with it, write `del {variable}`.")
        }
        Some(_) => "Remove it from there, or move it to the host, before making the next one.".to_owned(),
        None => "Delete the old one before making the next.".to_owned(),
    };
    Some(conclude(scene, finding, &blocks))
}

fn start(scene: &Scene<'_>, blocks: &[Tensor], title: &str) -> Option<Finding> {
    let mut finding =
        Finding::new(Kind::StaleObject, Some(bytes_of(blocks)).filter(|&bytes| bytes > 0)?, title);
    scene.blame(&mut finding, blocks);
    Some(finding)
}

fn conclude(scene: &Scene<'_>, mut finding: Finding, blocks: &[Tensor]) -> Finding {
    if let (Some(refusal), Some(born)) = (&scene.refusal, blocks.iter().map(|block| block.born).min()) {
        let age = duration(seconds(refusal.failed.failure.time.saturating_sub(born)));
        let outcome = if finding.bytes >= refusal.shortfall() {
            "would have made room"
        } else {
            "would not have been enough"
        };
        finding.say(format!("It is {age} old, and freeing it {outcome} for the request."));
    }
    finding
}

fn is_loaded(scene: &Scene<'_>, block: &Tensor) -> bool {
    is_loading_a_file(&scene.process.stacks, block.stack)
}

/// Weights that only an optimizer still has.
fn orphaned_weights(scene: &Scene<'_>) -> Vec<Tensor> {
    let Some(holders) = scene.holders else { return Vec::new() };
    let weights = scene.unexplained(|block| scene.role(block) == Some(Role::Weight));
    let (in_models, orphans): (Vec<Tensor>, Vec<Tensor>) =
        weights.into_iter().partition(|block| holders.is_in(block.serial, Sort::Module));
    // An optimizer may rightly have tensors of its own. Then they are not all older than every model.
    let first_in_a_model = in_models.first().map_or(0, |block| block.serial);
    orphans
        .into_iter()
        .filter(|block| holders.is_in(block.serial, Sort::Optimizer) && block.serial < first_in_a_model)
        .collect()
}

/// Blocks from an earlier turn of a loop, whose very stack has allocated again or is trying to.
fn superseded(scene: &Scene<'_>) -> Vec<Tensor> {
    // Gradients are added to in place, and an optimizer makes its state once and temporaries after.
    let candidates = scene.unexplained(|block| {
        !matches!(scene.role(block), Some(Role::Gradient | Role::OptimizerState | Role::SavedForBackward))
            && !scene.names.is_backward(block.stack)
            && !scene.passes_through(block.stack, "/torch/optim/")
            && !scene.is(Holders::is_inside_forward, block)
    });
    let is_failing = |stack| scene.refusal.as_ref().is_some_and(|refusal| refusal.origin().python == stack);
    let leftovers = scene.repetitions(&candidates).into_iter().flat_map(|repetition| {
        let old = &repetition.blocks[..repetition.superseded];
        let next = repetition.blocks.get(repetition.superseded).map(|block| block.serial);
        let remade = next.or(is_failing(repetition.stack).then_some(scene.now + 1));
        let did_work =
            old.last().zip(remade).is_some_and(|(last, remade)| scene.worked_between(last.serial, remade));
        if did_work { old.to_vec() } else { Vec::new() }
    });
    leftovers.collect()
}

/// Models in a cache or a registry, made by the line that is now making another.
fn earlier_models(scene: &Scene<'_>) -> Vec<Tensor> {
    let (Some(holders), Some(refusal)) = (scene.holders, &scene.refusal) else { return Vec::new() };
    let line_of = |block: &Tensor| scene.names.site(&block.origin());
    let weights = scene.unexplained(|block| {
        scene.role(block) == Some(Role::Weight) || holders.is_in(block.serial, Sort::Cache)
    });
    let Some(newest) = weights.last() else { return Vec::new() };
    let is_still_loading = scene.names.site(refusal.origin()) == line_of(newest);
    let serials: Vec<u64> =
        weights.iter().map(|block| block.serial).chain(is_still_loading.then_some(scene.now + 1)).collect();
    let Some(boundary) = serials.windows(2).rposition(|pair| scene.worked_between(pair[0], pair[1])) else {
        return Vec::new();
    };
    let line = line_of(newest);
    let repetitions = scene.repetitions(&weights[..=boundary]);
    repetitions.into_iter().filter(|it| line_of(&it.blocks[0]) == line).flat_map(|it| it.blocks).collect()
}

fn second_copy_of_weights(scene: &Scene<'_>) -> Vec<Tensor> {
    let Some(holders) = scene.holders else { return Vec::new() };
    let shape = |block: &Tensor| holders.views(block.serial).first().and_then(|view| view.shape.as_deref());
    let shapes: FxHashSet<_> = scene
        .tensors
        .iter()
        .filter(|block| scene.role(block) == Some(Role::Weight))
        .filter_map(shape)
        .collect();
    scene.unexplained(|block| {
        scene.role(block).is_none()
            && shape(block).is_some_and(|shape| shapes.contains(shape))
            && is_loaded(scene, block)
    })
}

/// Adds the gradients and optimizer state that go with stale weights: those that the same variable
/// holds, and that are older than any weight still in use.
fn with_their_companions(scene: &Scene<'_>, mut blocks: Vec<Tensor>) -> Vec<Tensor> {
    let Some(holders) = scene.holders else { return blocks };
    let stale: FxHashSet<u64> = blocks.iter().map(|block| block.serial).collect();
    let stale_weights = || blocks.iter().filter(|block| scene.role(block) == Some(Role::Weight));
    let variables: FxHashSet<usize> =
        stale_weights().flat_map(|block| holders.variables(block.serial)).collect();
    let newest = stale_weights().map(|block| block.serial).max().unwrap_or(0);
    let successor =
        scene.tensors.iter().find(|block| block.serial > newest && scene.role(block) == Some(Role::Weight));
    blocks.extend(scene.unexplained(|block| {
        matches!(scene.role(block), Some(Role::Gradient | Role::OptimizerState))
            && !stale.contains(&block.serial)
            && successor.is_none_or(|successor| block.serial < successor.serial)
            && holders.variables(block.serial).any(|variable| variables.contains(&variable))
    }));
    blocks.sort_by_key(|block| std::cmp::Reverse(block.size));
    blocks
}
