//! Says which of the usual remedies would not have helped.

use super::finding::{Finding, Kind};
use super::scene::{Refusal, Scene, bytes_of};
use crate::units::size;

pub fn has_expandable_segments(scene: &Scene<'_>, refusal: &Refusal<'_>) -> bool {
    // A program can also turn them on in its own code, which only the segments show.
    scene.process.has_allocator_option("expandable_segments", "True")
        || refusal.breakdown.cache.segments.iter().any(|segment| segment.expandable_range.is_some())
}

pub fn what_will_not_help(scene: &Scene<'_>, refusal: &Refusal<'_>, cause: &Finding) -> Option<String> {
    if !refusal.by_torch {
        return None;
    }
    let mut sentences = Vec::new();
    if cause.kind.is_growth() {
        let rest = (bytes_of(&scene.tensors) + refusal.request).saturating_sub(cause.bytes);
        let of_the_rest = if cause.kind == Kind::NativeLeak {
            String::new()
        } else {
            format!("Its other tensors and the request come to {}, so ", size(rest))
        };
        sentences.push(format!(
            "{of_the_rest}{} smaller batch would only put the failure off.",
            if of_the_rest.is_empty() { "A" } else { "a" }
        ));
    }
    let holes_would_do = refusal.breakdown.idle_cache >= refusal.shortfall();
    sentences.push(match cause.kind {
        Kind::Fragmentation => "empty_cache() at the failure would not help: it cannot free a segment that is partly in use.",
        Kind::StrandedCache | Kind::MemoryLimit => return None,
        _ if has_expandable_segments(scene, refusal) => "empty_cache() would not help, and expandable_segments is on already.",
        _ if !holes_would_do => "empty_cache() and expandable_segments would not help.",
        Kind::WorkingSet | Kind::StaleObject | Kind::OutlierRequest | Kind::OtherLibrary | Kind::OtherProcess => {
            "empty_cache() would not help. expandable_segments might get past this request, but not necessarily the next."
        }
        _ => "empty_cache() would not help, and expandable_segments would only put it off.",
    }.to_owned());
    Some(sentences.join(" "))
}
