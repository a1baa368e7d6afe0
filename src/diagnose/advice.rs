//! Says which of the usual remedies would have helped and which not. Where arithmetic cannot tell,
//! the allocator's settings are tried in a replay first.

use super::finding::{Finding, Kind};
use super::scene::{Refusal, Scene, bytes_of};
use crate::model::{Failed, Fate, Process};
use crate::units::size;
use crate::whatif::{Prediction, Replay, Search, Settings, Verdict};

/// A longer run is not replayed unasked. Fragmentation is given more, since the settings are its fix.
const MOST_ALLOCATIONS: u64 = 250_000;
const MOST_IF_FRAGMENTED: u64 = 1_000_000;
/// The ranks that fail after the first mostly repeat it, and may be many.
const MOST_IF_NOT_FIRST: u64 = 25_000;

/// What the scene says about the remedies. It is taken out, since a replay needs the process to itself.
pub struct Advice {
    device: u32,
    by_torch: bool,
    about_batch: Option<String>,
    has_expandable_segments: bool,
    has_max_split: bool,
    /// Whether the request would have fitted if no byte of the cache had been wasted.
    waste_would_do: bool,
}

/// The predictions for other settings, expandable segments first; or why there are none.
type Tested = Result<Vec<Prediction>, &'static str>;

impl Advice {
    pub fn gather(scene: &Scene<'_>, refusal: &Refusal<'_>, cause: &Finding) -> Self {
        let rest = (bytes_of(&scene.tensors) + refusal.request).saturating_sub(cause.bytes);
        let about_batch = cause.kind.is_growth().then(|| match cause.kind {
            Kind::NativeLeak => "A smaller batch would only put the failure off.".to_owned(),
            _ => format!(
                "Its other tensors and the request come to {}, so a smaller batch would only put the failure off.",
                size(rest)
            ),
        });
        let padding: u64 = scene
            .tensors
            .iter()
            .map(|block| block.size.saturating_sub(block.requested.unwrap_or(block.size)))
            .sum();
        let (settings, _) = Settings::of(scene.process);
        Self {
            device: scene.device,
            by_torch: refusal.by_torch,
            about_batch,
            // A program can also turn them on in its own code, which only the segments show.
            has_expandable_segments: scene.process.has_allocator_option("expandable_segments", "True")
                || refusal.breakdown.cache.segments.iter().any(|segment| segment.expandable_range.is_some()),
            has_max_split: settings.max_split_mb.is_some(),
            waste_would_do: refusal.breakdown.idle_cache + padding >= refusal.shortfall(),
        }
    }

    /// The first of `findings` is the cause.
    pub fn give(self, process: &mut Process, failed: &Failed, findings: &mut [Finding]) {
        let cause = findings[0].kind;
        let tested = match findings.iter_mut().find(|finding| finding.kind == Kind::Fragmentation) {
            Some(fragmentation) => {
                let most = if cause == Kind::Fragmentation { MOST_IF_FRAGMENTED } else { MOST_ALLOCATIONS };
                let tested = self.test(process, failed, most, true);
                self.prescribe(fragmentation, &tested);
                Some(tested)
            }
            None => None,
        };
        let about_cache = match cause {
            _ if !self.by_torch => return,
            Kind::StrandedCache | Kind::MemoryLimit => return,
            Kind::Fragmentation => {
                "empty_cache() at the failure would not help: it cannot free a segment that is partly in use."
            }
            _ if self.has_expandable_segments => {
                "empty_cache() would not help, and expandable_segments is on already."
            }
            _ if !self.waste_would_do => "empty_cache() and expandable_segments would not help.",
            _ => about_cache(
                cause,
                &tested.unwrap_or_else(|| self.test(process, failed, MOST_ALLOCATIONS, false)),
            ),
        };
        findings[0].advice = Some(self.about_batch.map_or(String::new(), |text| text + " ") + about_cache);
    }

    /// With `tries_all`, it goes on to the other settings if the first are not clearly enough.
    fn test(&self, process: &mut Process, failed: &Failed, most: u64, tries_all: bool) -> Tested {
        // After a gap, other settings would start from a cache with no holes, and so always seem to help.
        if !process.gaps.is_empty() {
            return Err("the recording has gaps");
        }
        let most = if process.fate == Fate::FailedLater { MOST_IF_NOT_FIRST } else { most };
        if process.devices.values().map(|device| device.tensor_allocations).sum::<u64>() > most {
            return Err("the run is long; `vramwhy whatif` tests it");
        }
        let unreproduced = |_| "a replay does not reproduce this run; `vramwhy whatif` says why";
        let mut replay = Replay::check(process, self.device, Some(failed)).map_err(unreproduced)?;
        let mut choices = replay.recorded.alternatives();
        choices.sort_by_key(|settings| !settings.expandable);
        let (first, others) = choices.split_at(1);
        let mut tested = replay.predict(first, replay.card(), Search::None).map_err(unreproduced)?;
        if tries_all && tested[0].verdict != Verdict::Fits {
            tested.extend(replay.predict(others, replay.card(), Search::None).map_err(unreproduced)?);
        }
        Ok(tested)
    }

    fn prescribe(&self, finding: &mut Finding, tested: &Tested) {
        let by_hand = std::mem::take(&mut finding.fix);
        let or_by_hand = format!("Or {}{}", by_hand[..1].to_lowercase(), &by_hand[1..]);
        // PyTorch 2.4 fails an internal assertion when it has both.
        let instead = if self.has_max_split { ", and leave max_split_size_mb out" } else { "" };
        let best = tested.iter().flatten().filter(|it| it.fits).min_by_key(|it| it.verdict);
        finding.fix = match (best, tested) {
            (Some(best), _) => {
                let change = match best.conf {
                    conf if conf == Settings::default() => "Use the allocator's default settings".to_owned(),
                    conf => format!(
                        "Set PYTORCH_CUDA_ALLOC_CONF={conf}{}",
                        if conf.expandable { instead } else { "" }
                    ),
                };
                let room = if best.verdict == Verdict::Fits { "" } else { ", though with under 5% to spare" };
                format!(
                    "{change}. In a replay with that, this request succeeds{room}, and at most {} is reserved. {or_by_hand}",
                    size(best.peak_reserved_bytes)
                )
            }
            (None, Ok(_)) if self.has_expandable_segments => {
                format!(
                    "{by_hand} In replays, it also runs out with the default settings and with max_split_size_mb."
                )
            }
            (None, Ok(_)) => {
                format!(
                    "{by_hand} In replays, it still runs out with expandable_segments and with max_split_size_mb."
                )
            }
            (None, Err(_)) if self.has_expandable_segments => by_hand,
            (None, Err(why)) => format!(
                "Try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True{instead} (untested, since {why}). {or_by_hand}"
            ),
        };
    }
}

fn about_cache(cause: Kind, tested: &Tested) -> &'static str {
    let helps = tested.iter().flatten().find(|it| it.conf.expandable).map(|it| it.fits);
    match (helps, cause.is_growth()) {
        (Some(false), _) => {
            "empty_cache() would not help, and in a replay with expandable_segments it still runs out."
        }
        (Some(true), false) => {
            "empty_cache() would not help. In a replay, expandable_segments gets past this request, but what comes after it is not known."
        }
        (None, false) => {
            "empty_cache() would not help. expandable_segments might get past this request, but not necessarily the next."
        }
        (Some(true), true) => "empty_cache() would not help, and expandable_segments would only put it off.",
        (None, true) => "empty_cache() would not help, and expandable_segments could at best put it off.",
    }
}
