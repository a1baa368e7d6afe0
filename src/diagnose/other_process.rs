//! Much of the card is held outside this process.

use super::finding::{Finding, Kind};
use super::scene::{Refusal, Scene};
use crate::units::size;
use vramwhy_format::Kind as Memory;

/// More than a context with every kernel loaded has been reported to take.
const LARGEST_CONTEXT: u64 = 3 << 29;

pub fn find(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    let contexts = scene
        .history
        .driver
        .iter()
        .filter(|life| life.allocation.kind == Memory::Context && !life.is_freed)
        .count() as u64;
    // Managed memory that is resident also shows as memory that we cannot attribute.
    let managed = refusal
        .breakdown
        .apart
        .iter()
        .filter(|group| group.what == crate::model::Use::Driver(Memory::Managed));
    let may_be_ours = contexts * LARGEST_CONTEXT + managed.map(|group| group.bytes).sum::<u64>();
    let outside = refusal.breakdown.outside?;
    let mut finding = Finding::new(
        Kind::OtherProcess,
        outside.checked_sub(may_be_ours)?,
        "other processes probably hold much of the card",
    );
    scene.locate(&mut finding, []);
    finding.say(format!(
        "{} of the card is in use outside this process's allocations, far more than a CUDA context takes.",
        size(outside)
    ));
    finding.fix = "Find the other process with nvidia-smi, and end it or have it release its cache. Or use another GPU.".into();
    Some(finding)
}
