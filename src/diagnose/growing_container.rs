//! Something that gains a tensor on each step, or a tensor that is replaced by a larger one.

use super::finding::{Finding, Kind, Severity, holds, subject};
use super::pace::{has_lasted, is_due_now, is_still_growing};
use super::scene::{Scene, bytes_of};
use crate::model::{BULK_COPIERS, Holder, Holders, Life, Repetition, Role};
use crate::trace::Tensor;
use crate::trace::census::Sort;
use crate::units::{counted, number, size};

/// A list that is this long has a habit. A few models or cache entries are only stale.
const STEPS_OF_A_LIST: u64 = 3;
const STEPS_OF_A_CACHE: u64 = 5;
/// With neither a loop nor a holder in view, it takes this many to rule out a model's layers.
const STEPS_WITH_NO_EVIDENCE: u64 = 200;
/// A run that went well must show more before it is told that it leaks.
const STEPS_OF_A_TREND: u64 = 8;
/// Views are worth a word when they show less than this part of what they keep.
const SLIVER: u64 = 4;

pub fn find(scene: &Scene<'_>) -> Option<Finding> {
    let candidates = scene.unexplained(|block| {
        scene.role(block) != Some(Role::SavedForBackward) && !scene.is(Holders::is_inside_forward, block)
    });
    let repetitions: Vec<_> =
        scene.repetitions(&candidates).into_iter().map(|it| without_strays(scene, it)).collect();
    let appended: Vec<&Repetition> = repetitions.iter().filter(|it| is_appended(scene, it)).collect();
    let replaced: Vec<(&Repetition, u64)> =
        repetitions.iter().filter_map(|it| Some((it, enlargements(scene, it)?))).collect();
    let (appended_bytes, replaced_bytes) =
        (appended.iter().map(|it| it.bytes).sum::<u64>(), replaced.iter().map(|(it, _)| it.bytes).sum());
    if appended_bytes >= replaced_bytes {
        by_appending(scene, &appended)
    } else {
        by_replacing(scene, &replaced)
    }
}

/// A line's latest block or two may be in use by the step, and not in the container with the rest.
fn without_strays(scene: &Scene<'_>, repetition: Repetition) -> Repetition {
    const MOST_STRAYS: usize = 3;
    let Some(holders) = scene.holders.filter(|holders| holders.problem.is_none()) else { return repetition };
    let is_collected = |block: &Tensor| {
        [Sort::Sequence, Sort::Mapping, Sort::Cache].iter().any(|&sort| holders.is_in(block.serial, sort))
    };
    let collected: Vec<Tensor> = repetition.blocks.iter().copied().filter(is_collected).collect();
    let strays = repetition.blocks.len() - collected.len();
    let are_few = (1..=MOST_STRAYS).contains(&strays) && collected.len() >= 10 * strays;
    are_few.then(|| scene.repetitions(&collected).pop()).flatten().unwrap_or(repetition)
}

fn is_appended(scene: &Scene<'_>, repetition: &Repetition) -> bool {
    // A census that reached its limits knows only some of a long container.
    let known = repetition.blocks.iter().find(|block| scene.is(Holders::is_known, block));
    let (sample, steps) = (known.unwrap_or(&repetition.blocks[0]), repetition.steps());
    let did_work = scene.worked_between(repetition.first_serial(), repetition.last_serial());
    let is_in = |sort| scene.holders.is_some_and(|holders| holders.is_in(sample.serial, sort));
    let is_growth = if repetition.turns.is_some_and(|turns| turns > 1) {
        match scene.is_model_state(sample) {
            true => steps >= STEPS_OF_A_CACHE && did_work,
            false if is_in(Sort::Cache) || !is_in(Sort::Sequence) => {
                steps >= STEPS_OF_A_CACHE && (did_work || scene.is(Holders::is_known, sample))
            }
            false => steps >= STEPS_OF_A_LIST,
        }
    } else {
        // No loop is in view, so it must be one line of the user's that is still adding to a container.
        let is_bulk = BULK_COPIERS.iter().any(|file| scene.passes_through(sample.stack, file));
        let is_collected = match known {
            Some(_) => (is_in(Sort::Sequence) || is_in(Sort::Mapping)) && !scene.is_model_state(sample),
            None => {
                did_work
                    && steps >= STEPS_WITH_NO_EVIDENCE
                    && !scene.is_inside(sample.stack, "forward")
                    && !scene.names.is_backward(sample.stack)
            }
        };
        steps >= STEPS_OF_A_CACHE
            && is_collected
            && !is_bulk
            && !scene.is_inside(sample.stack, "_apply")
            && is_due_now(scene, (repetition.first_serial(), repetition.last_serial()), steps)
    };
    is_growth && (scene.refusal.is_some() || grows_without_bound(scene, repetition))
}

/// The live bytes of one stack just after each of its allocations, with that one's serial.
fn levels(scene: &Scene<'_>, repetition: &Repetition) -> Vec<(u64, u64)> {
    let lives = scene.history.made_by(repetition.stack);
    let mut frees: Vec<(u64, u64)> =
        lives.clone().filter_map(|life| Some((life.freed?, life.tensor.size))).collect();
    frees.sort_unstable();
    let (mut frees, mut level) = (frees.into_iter().peekable(), 0u64);
    let after = |life: &Life| {
        while let Some((_, size)) = frees.next_if(|&(freed, _)| freed < life.tensor.serial) {
            level = level.saturating_sub(size);
        }
        level += life.tensor.size;
        (life.tensor.serial, level)
    };
    lives.map(after).collect()
}

/// Whether it has grown for long, up to the end of the run, and has never been emptied.
pub fn grows_without_bound(scene: &Scene<'_>, repetition: &Repetition) -> bool {
    let (history, levels) = (scene.history, levels(scene, repetition));
    let (Some(&(first, _)), Some(&(last, _))) = (levels.first(), levels.last()) else { return false };
    let highest_until =
        |end: u64| levels.iter().filter(|it| it.0 <= end).map(|&(_, level)| level).max().unwrap_or(0);
    let top = highest_until(last);
    let has_levelled_off = highest_until(last - last.saturating_sub(first) / 5) as f64 > 0.95 * top as f64;
    let was_emptied = levels.windows(2).any(|pair| pair[0].1 > top / 4 && pair[1].1 < pair[0].1 / 3)
        || history.released_earlier(&repetition.blocks[0].origin()) > top / 2;
    // A ring that is longer than the history seems to have been rising, but its oldest are going.
    let is_rolling = history.precedes(repetition.first_serial())
        && history.made_by(repetition.stack).any(|life| life.tensor.serial < repetition.first_serial());
    repetition.steps() >= STEPS_OF_A_TREND
        && (spans_the_run(scene, repetition.first_serial()) || has_lasted(scene, repetition.times()))
        && is_still_growing(scene, (repetition.first_serial(), repetition.last_serial()), repetition.steps())
        && !(has_levelled_off || was_emptied || is_rolling)
}

fn spans_the_run(scene: &Scene<'_>, first_serial: u64) -> bool {
    first_serial <= scene.history.last_serial().div_ceil(2)
}

fn container(holder: Option<&Holder>) -> String {
    let about = holder
        .and_then(|holder| Some(format!(" ({}, {})", holder.type_name, counted(holder.length?, "item"))));
    subject(holder) + &about.unwrap_or_default()
}

fn by_appending(scene: &Scene<'_>, repetitions: &[&Repetition]) -> Option<Finding> {
    let largest = repetitions.first()?;
    let blocks: Vec<Tensor> = repetitions.iter().flat_map(|it| &it.blocks).copied().collect();
    let mut finding =
        Finding::new(Kind::GrowingContainer, bytes_of(&blocks), "tensors pile up on every step");
    let holders = scene.blame(&mut finding, &blocks);
    let (holder, steps) = (holders.first(), largest.steps());
    let rate = finding.bytes / steps;

    let span = counted(steps, scene.step_word(largest.first_serial()));
    finding.say(format!(
        "{} {} {} from {span}, +{} each.",
        container(holder),
        holds(holder, finding.bytes),
        size(finding.bytes),
        size(rate)
    ));
    finding.set_pace(scene, largest, steps);
    if let Some(holder) = holder.filter(|holder| holder.path.len() > holder.owner.len() + "[*]".len()) {
        finding
            .say(format!("The tensors are at `{}`.", holder.path.rsplit("(): ").next().unwrap_or_default()));
    }
    finding.fix = "Keep less of each step: reduce it to what you need, move it to the host with .detach().cpu(), or empty the container as you go.".into();

    let visible =
        |block: &Tensor| scene.holders?.views(block.serial).iter().filter_map(|view| view.visible).min();
    let shown: u64 =
        blocks.iter().map(|block| visible(block).map_or(block.size, |bytes| bytes.min(block.size))).sum();
    // A scalar in its 512-byte block is not a view of anything.
    let is_views = shown < finding.bytes / SLIVER && rate > 4096;
    if is_views {
        finding.say(format!(
            "They are views that show only {}, and each keeps the whole tensor that it was cut from.",
            size(shown)
        ));
        finding.fix =
            "Store a copy of the slice, with .clone(), so that the tensor behind it can be freed.".into();
    } else if holder.is_some_and(|holder| holder.is_in_cache) {
        finding.fix = "Give the cache a smaller maxsize, or cache copies that are on the host.".into();
    }

    if let Some((limit, length)) = holder.and_then(|holder| holder.limit.zip(holder.length)) {
        let when_full = (finding.bytes / length.max(1)).saturating_mul(limit);
        finding.say(format!("It stops at {} items, which take about {}.", number(limit), size(when_full)));
        let fits =
            bytes_of(&scene.tensors) - finding.bytes + when_full.min(scene.budget) < scene.budget / 20 * 19;
        if scene.refusal.is_none() && fits {
            finding.severity = Severity::Note;
        }
    }
    Some(finding)
}

/// How many times in a row this stack's live bytes have been replaced by more, if that is a habit.
fn enlargements(scene: &Scene<'_>, repetition: &Repetition) -> Option<u64> {
    // Next to a batch that merely gets longer, this is far larger than anything else in its step.
    if repetition.bytes < bytes_of(&scene.tensors) / 5 {
        return None;
    }
    let mut sizes: Vec<u64> = Vec::new();
    let (mut overlaps, mut previous) = (0, None::<&Life>);
    for life in scene.history.made_by(repetition.stack).filter(|life| life.tensor.serial <= scene.now) {
        let size = life.tensor.requested.unwrap_or(life.tensor.size);
        if sizes.last().is_some_and(|&last| size < last) {
            (sizes, overlaps) = (Vec::new(), 0);
        }
        if sizes.last() != Some(&size) {
            sizes.push(size);
            // The old one must outlive the making of the new, as what it is copied from.
            overlaps += u64::from(previous.is_some_and(|old| old.is_live_at(life.tensor.serial)));
        }
        previous = Some(life);
    }

    let is_habit = overlaps >= if scene.refusal.is_some() { STEPS_OF_A_LIST } else { STEPS_OF_A_TREND };
    (is_habit && !scene.is_model_state(&repetition.blocks[0])).then_some(sizes.len() as u64)
}

fn by_replacing(scene: &Scene<'_>, repetitions: &[(&Repetition, u64)]) -> Option<Finding> {
    let &(largest, steps) = repetitions.first()?;
    let blocks: Vec<Tensor> = repetitions.iter().flat_map(|(it, _)| &it.blocks).copied().collect();
    let held = bytes_of(&blocks);
    let next = scene
        .refusal
        .as_ref()
        .filter(|refusal| refusal.origin().python == largest.stack)
        .map(|refusal| refusal.request);
    let mut finding = Finding::new(
        Kind::GrowingContainer,
        held + next.unwrap_or(0),
        "a tensor is replaced by a larger one on every step",
    );
    let holders = scene.blame(&mut finding, &blocks);
    finding.since = scene.history.made_by(largest.stack).next().map(|life| life.tensor.serial);
    finding.bytes_per_step = Some(held / steps);
    let who = if holders.is_empty() { "A tensor".to_owned() } else { subject(holders.first()) };
    finding.say(format!(
        "{who} has grown {} in a row, by about {} each, to {}.",
        counted(steps, "time"),
        size(held / steps),
        size(held)
    ));
    finding.say("Each time, the old and the new are on the card together, and the space that the old one leaves is too small for the next.");
    finding.fix = "Shrink each piece before you add it (argmax, mean), or collect the pieces on the host with .cpu() and join them once.".into();
    if scene.refusal.is_none()
        && !(grows_to_the_end(scene, largest) && scene.is(Holders::is_known, &blocks[blocks.len() - 1]))
    {
        return None;
    }
    Some(finding)
}

/// Whether the line has only ever asked for more, over most of the run. A model's own cache of keys
/// and values grows so too, and is bounded by the length of one text.
fn grows_to_the_end(scene: &Scene<'_>, repetition: &Repetition) -> bool {
    let lives = || scene.history.made_by(repetition.stack);
    let serials =
        lives().next().zip(lives().last()).map(|(first, last)| (first.tensor.serial, last.tensor.serial));
    let never_shrank = lives().map(|life| life.tensor.requested).is_sorted();
    never_shrank
        && serials.is_some_and(|serials| {
            spans_the_run(scene, serials.0) && is_still_growing(scene, serials, lives().count() as u64)
        })
        && !scene.is_inside(repetition.stack, "forward")
}
