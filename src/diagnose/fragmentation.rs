//! Enough memory is idle, but in pieces, inside segments that small live tensors keep from being freed.

use super::finding::{Finding, Kind, subject};
use super::scene::{Refusal, Scene};
use crate::model::CacheSegment;
use crate::trace::Tensor;
use crate::units::{counted, size};

/// Every run has some holes. At this share they are the story; at the smaller one, only if the
/// same step has fitted before.
const SEVERE: f64 = 0.15;
const DECISIVE: f64 = 0.05;

pub fn find(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    // Whole idle segments, graphs' pools and other streams' caches are stranded, not fragmented.
    let stream = refusal.failed.failure.stream;
    let is_ours =
        |segment: &&CacheSegment| !segment.captured && (stream.is_none() || segment.stream == stream);
    let pinned: Vec<&CacheSegment> = refusal
        .breakdown
        .cache
        .on_card()
        .filter(is_ours)
        .filter(|it| !it.tensors.is_empty() && it.idle() > 0)
        .collect();
    let is_releasable = |segment: &CacheSegment| !refusal.by_torch && segment.expandable_range.is_some();
    let holes: u64 =
        pinned.iter().filter(|segment| !is_releasable(segment)).map(|segment| segment.idle()).sum();
    let has_fitted = || scene.rhythm().loops(refusal.origin().python).iter().any(|each| each.turns() > 2);
    if holes < refusal.shortfall()
        || !(scene.share(holes) >= SEVERE || (scene.share(holes) >= DECISIVE && has_fitted()))
    {
        return None;
    }

    // Each tensor answers for its segment's holes. The emptiest segments are the ones to explain.
    let mostly_idle = pinned.iter().any(|segment| segment.idle() > segment.size / 2);
    let worst = pinned.iter().filter(|segment| !mostly_idle || segment.idle() > segment.size / 2);
    let weigh = |segment: &&CacheSegment| {
        let share = segment.idle() / segment.tensors.len() as u64;
        segment.tensors.iter().map(move |block| Tensor { size: share, ..*block }).collect::<Vec<_>>()
    };
    let pins: Vec<Tensor> = worst.clone().flat_map(weigh).collect();
    let pinning: u64 = worst.map(|segment| segment.size - segment.idle()).sum();
    let largest =
        pinned.iter().flat_map(|segment| segment.holes()).map(|(_, bytes)| bytes).max().unwrap_or(0);

    let mut finding = Finding::new(Kind::Fragmentation, holes, "PyTorch's cache is fragmented");
    let holders = scene.describe(&mut finding, &pins);
    let against = if refusal.by_torch {
        format!("the largest hole is {} and the request was {}", size(largest), size(refusal.request))
    } else {
        "only PyTorch can use it".to_owned()
    };
    finding.say(format!(
        "{} is idle inside {}, but {against}.",
        size(holes),
        counted(pinned.len() as u64, "segment")
    ));
    let of = if holders.is_empty() {
        String::new()
    } else {
        format!(", most of all those in {}", subject(holders.first()))
    };
    finding.say(format!(
        "Live tensors of {} keep the emptiest of them from being given back{of}.",
        size(pinning)
    ));
    // The settings that help are put before this once they have been tested.
    finding.fix =
        "Make the long-lived tensors before the large temporary ones, or keep them on the host.".into();
    Some(finding)
}
