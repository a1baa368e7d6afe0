//! What is known of the advice in PyTorch's own message: empty_cache() and expandable segments.

use super::Words;
use super::finding::UsualRemedy::{EmptyCache, ExpandableSegments};
use crate::allocator::Settings;
use crate::diagnose::{AllocatorSettings, Diagnosis, Kind, Untested};
use crate::units::size;
use crate::whatif::Verdict;

fn reason(untested: Untested) -> &'static str {
    match untested {
        Untested::RunWentOn => "the run went on after the error",
        Untested::Gaps => "the recording has gaps",
        Untested::LongRun => "the run is long; `vramwhy whatif` tests it",
        Untested::NotReproduced => "a replay does not reproduce this run; `vramwhy whatif` says why",
    }
}

/// Gives fragmentation its fix. `to_make` follows "make", and is the remedy that needs no setting.
pub fn prescribe(mut words: Words, diagnosis: &Diagnosis, to_make: &str) -> Words {
    let Some(settings) = &diagnosis.settings else { return words.with_fix(format!("Make {to_make}")) };
    let instead = if settings.has_max_split { ", and leave max_split_size_mb out" } else { "" };
    let best = settings.replayed.iter().flatten().filter(|it| it.fits).min_by_key(|it| it.verdict);
    let fix = match (best, &settings.replayed) {
        (Some(best), _) => {
            let change = match best.conf {
                conf if conf == Settings::default() => "Use the allocator's default settings".to_owned(),
                conf => format!(
                    "Set PYTORCH_CUDA_ALLOC_CONF={conf}{}",
                    if conf.expandable { instead } else { "" }
                ),
            };
            let room = if best.verdict == Verdict::Fits { "" } else { ", though with under 5% to spare" };
            let reserved = size(best.peak_reserved_bytes);
            format!(
                "{change}. In a replay with that, this request succeeds{room}, and at most {reserved} is reserved. Or make {to_make}"
            )
        }
        (None, Ok(_)) if settings.has_other_errors => format!("Make {to_make}"),
        (None, Ok(_)) if settings.has_expandable_segments => {
            format!(
                "Make {to_make} In replays, it also runs out with the default settings and with max_split_size_mb."
            )
        }
        (None, Ok(_)) => {
            words.would_not_help.push(ExpandableSegments);
            format!(
                "Make {to_make} In replays, it still runs out with expandable_segments and with max_split_size_mb."
            )
        }
        (None, Err(_)) if settings.has_expandable_segments => format!("Make {to_make}"),
        (None, Err(untested)) => format!(
            "Try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True{instead} (untested, since {}). Or make {to_make}",
            reason(*untested)
        ),
    };
    words.with_fix(fix)
}

/// For the cause of an error.
pub fn advise(words: &mut Words, diagnosis: &Diagnosis) {
    if diagnosis.is_growing() {
        words.advise("While it keeps growing, a smaller batch at best puts the failure off.", &[]);
    }
    let Some(settings) = &diagnosis.settings else { return };
    match diagnosis.kind() {
        Kind::StrandedCache | Kind::MemoryLimit => {}
        Kind::Fragmentation => {
            words.advise("empty_cache() cannot free a segment that is partly in use.", &[])
        }
        _ if settings.has_other_errors => {
            words.advise("PyTorch had emptied its cache before it gave up.", &[])
        }
        _ if settings.waste_would_do => advise_where_waste_would_do(words, settings, diagnosis.is_growing()),
        _ if settings.has_expandable_segments => {
            words.advise(
                "empty_cache() would not help, and expandable_segments is on already.",
                &[EmptyCache],
            );
        }
        _ => words.advise(
            "empty_cache() and expandable_segments would not help.",
            &[EmptyCache, ExpandableSegments],
        ),
    }
}

/// Emptying the cache on every turn changes where later tensors go, so arithmetic cannot rule it out.
fn advise_where_waste_would_do(words: &mut Words, settings: &AllocatorSettings, is_growing: bool) {
    let replay = settings.replayed.iter().flatten().find(|it| it.conf.expandable);
    let fits = replay.filter(|it| it.fits || it.verdict == Verdict::DoesNotFit).map(|it| it.fits);
    words.advise("PyTorch had emptied its cache before it gave up.", &[]);
    match (fits, is_growing) {
        _ if settings.has_expandable_segments => words.advise("expandable_segments is on already.", &[]),
        (Some(false), _) => {
            words.advise("In a replay with expandable_segments it still runs out.", &[ExpandableSegments])
        }
        (_, true) => words.advise("expandable_segments could at best put it off too.", &[]),
        (Some(true), false) => {
            words.advise("In a replay, expandable_segments gets past this request, but what comes after it is not known.", &[]);
        }
        (None, false) => words
            .advise("expandable_segments might get past this request, but not necessarily the next.", &[]),
    }
}
