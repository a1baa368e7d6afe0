//! Driver memory that one place allocates on each cycle, and nothing releases.

use std::collections::BTreeMap;

use vramwhy_format::Kind as Memory;

use super::finding::{Finding, Kind, Severity};
use super::pace::{has_lasted, is_due};
use super::scene::Scene;
use crate::model::{DriverLife, PYTORCH, keeps_own_pool};
use crate::trace::Origin;
use crate::units::{counted, duration, seconds, size};

const CYCLES: usize = 4;
/// With nothing freed in between, a leak looks like loading a model, and needs more repeats.
const BARE_REPEATS: usize = 8;

/// A program that has gone on for this long with no new allocation is past the ones before.
const LONG_QUIET_US: u64 = 1_000_000;

struct Suspect<'a> {
    origin: &'a Origin,
    lost: Vec<&'a DriverLife>,
    bytes: u64,
    /// Whether the program tidied up other things between these, which makes each a cycle.
    has_cycles: bool,
}

pub fn find(scene: &Scene<'_>) -> Option<Finding> {
    let mut by_origin = BTreeMap::<&Origin, Vec<&DriverLife>>::new();
    for life in scene.history.driver.iter().filter(|life| {
        !life.is_segment && !matches!(life.allocation.kind, Memory::Mapping | Memory::Borrowed)
    }) {
        by_origin.entry(&life.allocation.origin).or_default().push(life);
    }
    let suspects = by_origin.into_iter().filter_map(|(origin, lives)| suspect(scene, origin, &lives));
    let mut suspects: Vec<Suspect<'_>> = suspects.collect();
    suspects.sort_by_key(|suspect| (!suspect.has_cycles, std::cmp::Reverse(suspect.bytes)));
    let worst = suspects.first()?;
    let alike: Vec<&Suspect<'_>> =
        suspects.iter().filter(|other| other.has_cycles == worst.has_cycles).collect();

    let title = if worst.has_cycles {
        "driver memory is lost on every cycle"
    } else {
        "one line keeps allocating, and nothing is freed"
    };
    let mut finding = Finding::new(Kind::NativeLeak, alike.iter().map(|suspect| suspect.bytes).sum(), title);
    scene.locate(&mut finding, alike.iter().map(|suspect| (suspect.origin.clone(), suspect.bytes)));
    let (sample, count, api) = (worst.lost[0], worst.lost.len() as u64, scene.names.api(worst.origin));
    let kind = sample.allocation.kind;
    finding.bytes_per_step = (kind.is_on_card() || kind == Memory::Context).then_some(finding.bytes / count);
    let amount = match kind {
        Memory::Context if worst.bytes == 0 => String::new(),
        Memory::Context => format!(": up to {} in all", size(worst.bytes)),
        _ => format!(": {}, {} a cycle", size(worst.bytes), size(worst.bytes / count)),
    };
    finding.say(format!(
        "{} to {api} by {} were never released{amount}.",
        counted(count, "call"),
        scene.names.library(worst.origin)
    ));
    if kind.is_on_card() {
        finding.set_hourly_rate(finding.bytes / count, count, times(&worst.lost));
    }
    if !kind.is_on_card() && kind != Memory::Context {
        finding.say("This is host or managed memory, and not part of the card's sum.");
    }
    finding.fix = format!("Call {} for each of them, on every path.", release_for(&api, kind));
    if kind == Memory::Physical && sample.mappings.0 > 0 && sample.mappings.0 == sample.mappings.1 {
        finding.say("They have been unmapped, but a handle to each is still held.");
        finding.fix = "Call cuMemRelease once for the cuMemCreate, and once more for each cuMemRetainAllocationHandle. Releasing straight after cuMemMap is allowed.".into();
    } else if !worst.has_cycles {
        finding.say("If they are all needed at once, this is no leak, and the data does not fit.");
        finding.severity = if scene.refusal.is_none() { Severity::Note } else { Severity::Cause };
    }
    let (first, last) = times(&worst.lost);
    let afterwards = scene.process.duration.saturating_sub(last);
    if scene.refusal.is_none()
        && afterwards > LONG_QUIET_US.max(last.saturating_sub(first).saturating_mul(10))
    {
        finding.title = "driver memory from one burst was never released".into();
        finding.say(format!(
            "None came in the {} that followed, so this may only be setting up.",
            duration(seconds(afterwards))
        ));
        finding.severity = Severity::Note;
    }
    Some(finding)
}

fn suspect<'a>(scene: &Scene<'_>, origin: &'a Origin, lives: &[&'a DriverLife]) -> Option<Suspect<'a>> {
    let lost: Vec<&DriverLife> = lives.iter().copied().filter(|life| life.freed.is_none()).collect();
    let kind = lost.first()?.allocation.kind;
    if lost.len() < CYCLES || (scene.refusal.is_some() && !kind.is_on_card() && kind != Memory::Context) {
        return None;
    }
    let library = scene.names.library(origin);
    let has_failed_here =
        scene.refusal.as_ref().is_some_and(|refusal| scene.names.library(refusal.origin()) == library);
    // A library's own pool grows by steps and never shrinks, by design.
    if (library == PYTORCH || keeps_own_pool(&library)) && !has_failed_here {
        return None;
    }
    // Before the history begins, only time tells a cycle from a burst at start-up.
    let age = scene.process.duration.saturating_sub(lost[0].allocation.born);
    let gaps = lost.windows(2).filter(|pair| match pair[1].frees_before {
        None => {
            pair[1].allocation.born.saturating_sub(pair[0].allocation.born) > age / (8 * lost.len() as u64)
        }
        later => pair[0].frees_before != later,
    });
    let has_cycles = gaps.count() + 1 >= CYCLES.max(lost.len() / 8);
    let is_ongoing = is_ongoing(scene, &lost);
    // A bounded cache or ring frees its oldest as it goes, and then the survivors are the newest.
    let lately = lost[lost.len() - CYCLES].frees_before.unwrap_or(0);
    let is_rolling = lives
        .iter()
        .rposition(|life| life.freed.is_some())
        .is_some_and(|last| lives[last + 1..].len() == lost.len() && lives[last].freed > Some(lately))
        || scene.history.released_earlier(origin)
            > lost.iter().map(|life| life.allocation.size).sum::<u64>() / 2;
    let is_leak = match (&scene.refusal, has_cycles) {
        (Some(_), true) => has_failed_here || (is_ongoing && spans_the_run(scene, &lost)),
        (Some(refusal), false) => {
            lost.len() >= BARE_REPEATS
                && (refusal.origin() == origin || refusal.by_torch && is_spread(scene, &lost))
        }
        (None, _) => {
            is_ongoing
                && !is_rolling
                && (has_cycles || lost.len() >= BARE_REPEATS)
                && spans_the_run(scene, &lost)
        }
    };
    let bytes = match kind {
        Memory::Context => scene.refusal.as_ref().and_then(|refusal| refusal.breakdown.outside).unwrap_or(0),
        _ => lost.iter().map(|life| life.allocation.size).sum(),
    };
    is_leak.then_some(Suspect { origin, lost, bytes, has_cycles })
}

fn times(lost: &[&DriverLife]) -> (u64, u64) {
    (lost[0].allocation.born, lost[lost.len() - 1].allocation.born)
}

/// A pool that is filled and then used stops allocating. A leak goes on to the end.
fn is_ongoing(scene: &Scene<'_>, lost: &[&DriverLife]) -> bool {
    let history = scene.history;
    // Frees are the program's own clock, but they have been counted only within the history.
    let ((first, last), end) = match lost[0].frees_before.zip(lost[lost.len() - 1].frees_before) {
        Some(frees) => (frees, history.driver.iter().rev().find_map(|life| life.frees_before).unwrap_or(0)),
        None => (times(lost), history.last_time()),
    };
    is_due(lost.len() as u64, last.saturating_sub(first), end.saturating_sub(last))
}

/// Whether tensors were made between the first of these and the last.
fn is_spread(scene: &Scene<'_>, lost: &[&DriverLife]) -> bool {
    let (first, last) = times(lost);
    scene.history.recent().iter().any(|life| first < life.tensor.born && life.tensor.born < last)
}

/// Whether they went on being made for at least half of all that the program freed, or for long, and
/// not only while it was setting up.
fn spans_the_run(scene: &Scene<'_>, lost: &[&DriverLife]) -> bool {
    let frees = |life: &DriverLife| life.frees_before.unwrap_or(0);
    2 * (frees(lost[lost.len() - 1]) - frees(lost[0]).min(frees(lost[lost.len() - 1]))) >= scene.history.frees
        || has_lasted(scene, times(lost))
}

fn release_for(api: &str, kind: Memory) -> &'static str {
    match (kind, api.starts_with("cuda")) {
        (Memory::Physical, _) => "cuMemUnmap and cuMemRelease",
        (Memory::Context, _) => "cuCtxDestroy",
        (Memory::Pooled | Memory::Graph, true) => "cudaFreeAsync",
        (Memory::Pooled | Memory::Graph, false) => "cuMemFreeAsync",
        (Memory::Array, true) => "cudaFreeArray",
        (Memory::Array, false) => "cuArrayDestroy",
        (Memory::Pinned, true) => "cudaFreeHost",
        (Memory::Pinned, false) => "cuMemFreeHost",
        (Memory::Registered, true) => "cudaHostUnregister",
        (Memory::Registered, false) => "cuMemHostUnregister",
        (_, true) => "cudaFree",
        (_, false) => "cuMemFree",
    }
}
