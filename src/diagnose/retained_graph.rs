//! Activations that the graphs of earlier steps still keep for a backward that is not coming.

use super::finding::{Finding, Kind, subject};
use super::growing_container::grows_without_bound;
use super::scene::{Scene, bytes_of};
use crate::model::{Holders, Repetition, Role};
use crate::trace::Tensor;
use crate::trace::census::Sort;
use crate::units::{counted, size};

/// A step may call backward more than once, as a GAN's does, and rightly keep a graph across those.
const BACKWARD_CALLS_IN_A_STEP: u64 = 2;

pub fn find(scene: &Scene<'_>) -> Option<Finding> {
    // The census at exit does not see what a function has let go of by returning.
    let seen = by_census(scene).filter(|(blocks, _)| !blocks.is_empty());
    let has_census = seen.is_some();
    let (blocks, repetition) = seen.or_else(|| by_events(scene))?;
    if scene.refusal.is_none() && !grows_without_bound(scene, &repetition) {
        return None;
    }
    let title = if has_census {
        "autograd graphs are being kept alive"
    } else {
        "autograd graphs are probably being kept alive"
    };
    let mut finding = Finding::new(Kind::RetainedGraph, bytes_of(&blocks), title);
    let holders = scene.blame(&mut finding, &blocks);
    let oldest = blocks[0].serial;
    let (who, word) = (subject(holders.first()), scene.step_word(oldest));
    let earlier = match repetition.turns {
        Some(turns) if repetition.superseded < repetition.blocks.len() => turns - 1,
        Some(turns) => turns,
        None => holders.first().and_then(|holder| holder.length).unwrap_or(1),
    };
    if earlier > 1 {
        let rate = finding.bytes / earlier;

        let what = if has_census { "graphs" } else { "activations" };
        finding.say(format!(
            "{who} holds the {what} of {}: {}, +{} each.",
            counted(earlier, &format!("earlier {word}")),
            size(finding.bytes),
            size(rate)
        ));
        finding.set_pace(scene, &repetition, earlier);
    } else {
        finding.say(format!("{who} holds the graph of an earlier forward pass: {}.", size(finding.bytes)));
    }

    let name = holders.first().map_or("the result".to_owned(), |holder| {
        format!("`{}`", holder.owner.rsplit("(): ").next().unwrap_or_default())
    });
    let is_container = holders
        .first()
        .is_some_and(|holder| matches!(holder.sort, Sort::Sequence | Sort::Mapping | Sort::Cache));
    let detach = if is_container {
        format!("store x.detach() or x.item() in {name}")
    } else {
        format!("use .detach() or .item() on what goes into {name}")
    };
    match scene.history.backward_calls_since(oldest) {
        0 => {
            finding.say("Gradients are on, and backward never ran on these graphs.");
            let function = holders
                .first()
                .and_then(|holder| holder.owner.split_once("(): "))
                .map(|(function, _)| function);
            let code = function
                .filter(|name| !name.contains(' '))
                .map_or("this code".to_owned(), |name| format!("{name}()"));
            finding.fix = format!(
                "Run {code} under torch.no_grad(). If it is meant to train, call backward() in each {word}, and {detach}."
            );
        }
        calls => {
            finding.say(format!(
                "backward() has run {} since, and freed none of them: they were not part of its loss, or it had retain_graph=True.",
                counted(calls, "time")
            ));
            finding.fix = format!("Cut the graph: {detach}. Then drop retain_graph=True if you use it.");
        }
    }
    Some(finding)
}

/// The saved blocks that are older than the current step, and the largest stack among all saved.
fn by_census(scene: &Scene<'_>) -> Option<(Vec<Tensor>, Repetition)> {
    let holders = scene.holders?;
    let saved = scene.unexplained(|block| {
        scene.role(block) == Some(Role::SavedForBackward) && !scene.is(Holders::is_inside_forward, block)
    });
    let largest = scene.repetitions(&saved).into_iter().next()?;
    // A loop over layers looks just like a loop over steps, but it uses each weight once.
    let anchors = holders.of(&largest.blocks).first().and_then(|holder| holder.length).unwrap_or(1);
    let step_began = match scene.rhythm().loops(largest.stack).last() {
        _ if holders.passes < 2 && anchors < 3 => 0,
        Some(innermost) => {
            let steps = innermost.steps(scene.history);
            steps.iter().rev().map(|step| step.first_serial).find(|&first| first <= scene.now).unwrap_or(0)
        }
        None if holders.passes >= 3 => u64::MAX,
        None => 0,
    };
    let is_old = |block: &Tensor| {
        block.serial < step_began
            || scene.history.backward_calls_since(block.serial) > BACKWARD_CALLS_IN_A_STEP
            || scene.is(Holders::is_finished_with, block)
    };
    Some((saved.into_iter().filter(is_old).collect(), largest))
}

/// With no census: a container of results keeps one tensor from each pass through a model, and a
/// graph keeps many.
fn by_events(scene: &Scene<'_>) -> Option<(Vec<Tensor>, Repetition)> {
    const KEPT_FROM_THE_MODEL: u64 = 2;
    const KEPT_IN_ALL: u64 = 3;
    let unknown = scene
        .unexplained(|block| !scene.is(Holders::is_known, block) && !scene.names.is_backward(block.stack));
    let mut repeated = scene.repetitions(&unknown);
    repeated.retain(|repetition| repetition.turns.is_some_and(|turns| turns >= 3));
    let mut blocks: Vec<Tensor> =
        repeated.iter().flat_map(|it| &it.blocks[..it.superseded]).copied().collect();
    blocks.sort_by_key(|block| block.serial);
    repeated.retain(|repetition| scene.is_inside(repetition.stack, "forward"));
    let from_model: u64 = repeated.iter().map(|repetition| repetition.superseded as u64).sum();
    let largest = repeated.into_iter().next()?;
    let earlier = largest.steps() - 1;
    (from_model >= KEPT_FROM_THE_MODEL * earlier && blocks.len() as u64 >= KEPT_IN_ALL * earlier)
        .then_some((blocks, largest))
}
