//! Much of the card is held by other processes.

use vramwhy_format::Kind as Memory;

use super::finding::{Finding, Kind};
use super::scene::{Refusal, Scene};
use crate::model::{Neighbour, Relation, Use};
use crate::units::{counted, duration, shorten, size};

/// More than a context with every kernel loaded has been reported to take.
const LARGEST_CONTEXT: u64 = 3 << 29;
const NAMED: usize = 2;
const LONGEST_COMMAND: usize = 60;

pub fn find(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    let breakdown = refusal.breakdown;
    let outside = breakdown.outside?;
    let contexts = scene
        .history
        .driver
        .iter()
        .filter(|life| life.allocation.kind == Memory::Context && life.freed.is_none())
        .count() as u64;
    // Managed memory that is resident also shows as memory that we cannot attribute.
    let managed: u64 = breakdown
        .apart
        .iter()
        .filter(|group| group.what == Use::Driver(Memory::Managed))
        .map(|group| group.bytes)
        .sum();
    let may_be_ours =
        managed + if breakdown.context > 0 { breakdown.context } else { contexts * LARGEST_CONTEXT };
    let neighbours: Vec<&Neighbour> =
        refusal.neighbours.iter().filter(|it| it.relation != Relation::Itself).collect();
    let known = neighbours.iter().filter_map(|neighbour| neighbour.bytes).sum::<u64>().min(outside);
    let bytes = known.max(outside.saturating_sub(may_be_ours));

    let is_seen = known >= bytes / 2 || neighbours.iter().any(|neighbour| neighbour.bytes.is_none());
    let title = match (is_seen, neighbours.len()) {
        (true, 1) => "another process holds much of the card",
        (true, _) => "other processes hold much of the card",
        (false, _) => "other processes probably hold much of the card",
    };
    let mut finding = Finding::new(Kind::OtherProcess, bytes, title);
    finding.neighbours = neighbours.iter().map(|&neighbour| neighbour.clone()).collect();
    let notable =
        neighbours.iter().filter(|it| is_seen && it.bytes.is_none_or(|held| held >= known / 10)).take(NAMED);
    for neighbour in notable.clone() {
        finding.say(describe(neighbour));
        finding.add_sites(neighbour.sites.iter().cloned());
    }
    scene.locate(&mut finding, []);
    if let more @ 1.. = neighbours.len().saturating_sub(notable.count()) * usize::from(is_seen) {
        finding.say(format!("The card has {} on it.", counted(more as u64, "more process")));
    }
    if !is_seen || known == 0 {
        finding.say(format!(
            "{} is held outside this process's allocations, far more than its CUDA context takes.",
            size(outside)
        ));
    }
    finding.fix = match neighbours.first().filter(|_| is_seen) {
        Some(first) if first.cached_bytes.zip(first.bytes).is_some_and(|(cached, bytes)| cached > bytes / 2) => {
            "Have that process call torch.cuda.empty_cache() when it finishes its work, or end it then. Doing so here frees nothing of its.".to_owned()
        }
        Some(Neighbour { relation: Relation::Parent, .. }) => "Have the parent delete what it no longer needs and call torch.cuda.empty_cache() before it starts this process, or keep the parent off the GPU.".to_owned(),
        Some(Neighbour { relation: Relation::OtherUser, .. }) => "Use another GPU, or ask that user to free this one.".to_owned(),
        Some(Neighbour { pid: Some(pid), rank: None, .. }) => format!("If pid {pid} is no longer needed, end it first. Otherwise give each process its own GPU with CUDA_VISIBLE_DEVICES."),
        Some(Neighbour { rank: Some(_), .. }) => "Give each rank its own GPU, or run fewer ranks on this one.".to_owned(),
        _ => "Find the other process with nvidia-smi, on the host if this is a container. End it, or use another GPU.".to_owned(),
    };
    Some(finding)
}

fn describe(neighbour: &Neighbour) -> String {
    let Some(pid) = neighbour.pid else {
        let amount = neighbour.bytes.map_or("an unknown amount".to_owned(), size);
        return format!(
            "A process that cannot be seen from here, probably outside this container, holds {amount}."
        );
    };
    let command = neighbour.command.as_deref().unwrap_or_default();
    let program = command.split(' ').next().unwrap_or_default();
    let command = shorten(&command[program.rfind('/').map_or(0, |slash| slash + 1)..], LONGEST_COMMAND);
    let relation = match (neighbour.relation, neighbour.rank) {
        (_, Some(rank)) => format!("rank {rank}"),
        (Relation::Parent, _) => "this process's parent".to_owned(),
        (Relation::Child, _) => "a child of this process".to_owned(),
        (Relation::SameJob, _) => "part of this job".to_owned(),
        (Relation::Earlier, _) => "there before this job".to_owned(),
        (Relation::OtherUser, _) => "another user's".to_owned(),
        _ => "not part of this job".to_owned(),
    };
    let age = neighbour.age_seconds.map(|age| format!(", {} old", duration(age))).unwrap_or_default();
    let held = match (neighbour.bytes, neighbour.cached_bytes) {
        (Some(bytes), Some(cached)) if cached > bytes / 10 => format!(
            "{}, of which {} is live and {} merely cached",
            size(bytes),
            size(bytes.saturating_sub(cached)),
            size(cached)
        ),
        (Some(bytes), _) => size(bytes),
        (None, _) => "an amount that NVML does not tell".to_owned(),
    };
    let idle = neighbour
        .idle_seconds
        .filter(|&idle| idle >= 1.0)
        .map(|idle| format!(" It had not allocated for {}.", duration(idle)));
    format!("Pid {pid} (`{command}`, {relation}{age}) holds {held}.{}", idle.unwrap_or_default())
}
