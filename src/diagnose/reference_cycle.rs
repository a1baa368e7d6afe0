//! Tensors that nothing can reach, kept by objects that refer to each other.

use super::finding::{Finding, Kind, Severity};
use super::scene::{Scene, bytes_of};
use crate::model::Holders;
use crate::units::{counted, size};

/// In a run that ended well, one dead object is only its last model or trainer.
const PILED_UP: u64 = 3;

pub fn find(scene: &Scene<'_>) -> Option<Finding> {
    let blocks = scene.unexplained(|block| scene.is(Holders::is_garbage, block));
    let largest = scene.repetitions(&blocks).into_iter().next()?;
    let mut finding = Finding::new(
        Kind::ReferenceCycle,
        bytes_of(&blocks),
        "dead objects in reference cycles still hold tensors",
    );
    let holders = scene.blame(&mut finding, &blocks);
    if scene.refusal.is_none() && largest.turns.unwrap_or(1) < PILED_UP {
        return None;
    }
    finding.say(format!(
        "{} in {} can no longer be reached by the program.",
        size(finding.bytes),
        counted(blocks.len() as u64, "tensor")
    ));
    if let Some(holder) = holders.first() {
        finding.say(format!("They are in `{}`.", holder.path.trim_start_matches("unreachable ")));
        finding.say(holder.cycle.as_ref().map_or(String::new(), |cycle| format!("The cycle is `{cycle}`.")));
    }
    finding.say("Python frees cycles only when its collector runs, and GPU memory does not prompt that.");
    finding.fix = "Break the cycle (use a weakref, or clear the attribute when you are done), or call gc.collect() after each use.".into();
    if scene.refusal.is_none() && scene.share(finding.bytes) < super::out_of_memory::SIGNIFICANT {
        finding.severity = Severity::Note;
    }
    Some(finding)
}
