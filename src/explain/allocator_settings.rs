//! What is known of the advice in PyTorch's own message: empty_cache() and expandable segments.

use super::finding::Basis;
use super::finding::UsualRemedy::{EmptyCache, ExpandableSegments};
use super::wording::Wording;
use crate::allocator::Settings;
use crate::diagnose::rules::{fragmentation, memory_limit, stranded_cache};
use crate::diagnose::{AllocatorSettings, Diagnosis, Untested};
use crate::units::size;
use crate::whatif::Verdict;

const EMPTIED: &str = "PyTorch had emptied its cache before it gave up.";

fn reason(untested: Untested) -> &'static str {
    match untested {
        Untested::RunWentOn => "the run went on after the error",
        Untested::Gaps => "the recording has gaps",
        Untested::LongRun => "the run is long; `vramwhy whatif` tests it",
        Untested::NotReproduced => "a replay does not reproduce this run; `vramwhy whatif` says why",
    }
}

/// The best setting that a replay found, and the remedy that needs none.
pub fn fix_for_fragmentation(mut words: Wording, diagnosis: &Diagnosis) -> Wording {
    let to_make = "the long-lived tensors before the large temporary ones, or keep them on the host.";
    let Some(settings) = &diagnosis.settings else { return words.with_fix(format!("Make {to_make}")) };
    let instead = if settings.has_max_split { ", and leave max_split_size_mb out" } else { "" };
    let best = settings.replayed.iter().flatten().filter(|it| it.fits).min_by_key(|it| it.verdict);
    let not_helped = |how| format!("Make {to_make} In replays, it {how} and with max_split_size_mb.");
    let fix = match (best, &settings.replayed) {
        (Some(best), _) => {
            words.fix_basis = Basis::Replayed;
            let conf = best.conf;
            let change = if conf == Settings::default() {
                "Use the allocator's default settings".to_owned()
            } else {
                format!("Set PYTORCH_CUDA_ALLOC_CONF={conf}{}", if conf.expandable { instead } else { "" })
            };
            let room = if best.verdict == Verdict::Fits { "" } else { ", though with under 5% to spare" };
            let reserved = size(best.peak_reserved_bytes);
            format!(
                "{change}. In a replay with that, this request succeeds{room}, and at most {reserved} is \
                 reserved. Or make {to_make}"
            )
        }
        (None, Ok(_)) if settings.has_other_errors => format!("Make {to_make}"),
        (None, Ok(_)) if settings.has_expandable_segments => {
            not_helped("also runs out with the default settings")
        }
        (None, Ok(_)) => {
            words.would_not_help.push(ExpandableSegments);
            not_helped("still runs out with expandable_segments")
        }
        (None, Err(_)) if settings.has_expandable_segments => format!("Make {to_make}"),
        (None, Err(untested)) => format!(
            "Try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True{instead} (untested, since {}). Or make \
             {to_make}",
            reason(*untested)
        ),
    };
    words.with_fix(fix)
}

/// For the cause of an error.
pub fn advise(words: &mut Wording, diagnosis: &Diagnosis) {
    if diagnosis.is_growing {
        words.advise("While it keeps growing, a smaller batch at best puts the failure off.", &[]);
    }
    let Some(settings) = &diagnosis.settings else { return };
    if settings.is_expandable_ignored {
        words.advise(
            "expandable_segments:True is in the environment, and had no effect. PyTorch reads its settings \
             once, before its first tensor, and older versions read only PYTORCH_CUDA_ALLOC_CONF.",
            &[],
        );
    }
    match diagnosis.kind {
        stranded_cache::KIND | memory_limit::KIND => {}
        fragmentation::KIND => {
            words.advise("empty_cache() cannot free a segment that is partly in use.", &[])
        }
        _ if settings.has_other_errors => words.advise(EMPTIED, &[]),
        // Getting past this one request is no help to a step that needs far more.
        _ if diagnosis.is_far_too_large() => {
            words.advise("No setting of the allocator can save that much.", &[EmptyCache, ExpandableSegments])
        }
        _ if settings.waste_would_do => advise_where_waste_would_do(words, settings, diagnosis.is_growing),
        _ if settings.has_expandable_segments => {
            let advice = "empty_cache() would not help, and expandable_segments is on already.";
            words.advise(advice, &[EmptyCache])
        }
        _ => {
            let advice = "empty_cache() and expandable_segments would not help.";
            words.advise(advice, &[EmptyCache, ExpandableSegments])
        }
    }
}

/// Emptying the cache on every iteration changes where later tensors go, so arithmetic cannot rule it out.
fn advise_where_waste_would_do(words: &mut Wording, settings: &AllocatorSettings, is_growing: bool) {
    let replay = settings.replayed.iter().flatten().find(|it| it.conf.expandable);
    let fits = replay.filter(|it| it.fits || it.verdict == Verdict::DoesNotFit).map(|it| it.fits);
    words.advise(EMPTIED, &[]);
    let advice = match (fits, is_growing) {
        _ if settings.has_expandable_segments => "expandable_segments is on already.",
        (Some(false), _) => {
            words.would_not_help.push(ExpandableSegments);
            "In a replay with expandable_segments it still runs out."
        }
        (_, true) => "expandable_segments could at best put it off too.",
        (Some(true), false) => {
            "In a replay, expandable_segments gets past this request, but what comes after it is not known."
        }
        (None, false) => "expandable_segments might get past this request, but not necessarily the next.",
    };
    words.advise(advice, &[]);
}
