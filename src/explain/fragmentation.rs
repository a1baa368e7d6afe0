//! Holes in PyTorch's cache.

use super::allocator_settings;
use super::holders::most_of_all;
use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::fragmentation::Fragmentation;
use crate::units::{counted, size};

pub fn words(diagnosis: &Diagnosis, evidence: &Fragmentation) -> Wording {
    let mut words = Wording::titled("PyTorch's cache is fragmented");
    let against = if evidence.by_pool {
        let hole = size(evidence.largest_hole);
        format!("the largest hole is {hole} and the request was {}", size(diagnosis.request()))
    } else {
        "only PyTorch can use it".to_owned()
    };
    let segments = counted(evidence.segments, "segment");
    words.say(format!("{} is idle inside {segments}, but {against}.", size(diagnosis.bytes)));
    let most = most_of_all(diagnosis.holders.first());
    let pinning = size(evidence.pinning);
    words.say(format!("Live tensors of {pinning} keep the emptiest of them from being given back{most}."));
    allocator_settings::fix_for_fragmentation(words, diagnosis)
}
