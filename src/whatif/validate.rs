//! Tests the model against a GPU's recording. Nothing is predicted unless, with the recorded settings and
//! card, it has reserved what PyTorch had after every request, and is refused where PyTorch was.

use vramwhy_format::{PoolOwner, fact};

use super::extract::Totals;
use super::memory_fraction::{self, FractionInCode};
use super::replay::{NoPrediction, Replay};
use super::simulation::{Conditions, Mismatch, OutOfMemory, Outcome, Simulation};
use super::source::Source;
use super::verdict::LARGEST_CARD;
use super::workload::Workload;
use crate::allocator::{Settings, TieBreak};
use crate::model::{Failed, Process};
use crate::units::{number, size};

impl<'a> Replay<'a> {
    /// Replays from `resumes_at`, where the last gap ends, up to `last_request` or else to the end.
    pub fn validate(
        process: &'a Process,
        device: u32,
        resumes_at: Option<u64>,
        last_request: Option<&Failed>,
    ) -> Result<Self, NoPrediction> {
        let about = process.devices.get(&device).ok_or("this GPU was not used")?;
        let total = match process.room(device) {
            _ if process.number(fact::SNAPSHOT).is_some_and(|count| count > 0) => {
                return Err("the snapshot contradicts itself".into());
            }
            _ if process.is_snapshot() && !process.has_events() => {
                return Err("the snapshot has no trace to replay".into());
            }
            // Others may have taken some of the card between the peak and the error.
            Some(room) if process.is_snapshot() => room.max(about.segments_peak).min(LARGEST_CARD),
            Some(room) => room.min(LARGEST_CARD),
            // A request that was retried shows that the card had little more than the most that was reserved.
            None if process.is_snapshot() && process.failures.count > 0 => about.segments_peak,
            None if process.is_snapshot() => LARGEST_CARD,
            None => return Err("the size of its card was never seen".into()),
        };
        if about.has_hidden_pool(PoolOwner::PyTorch)
            && last_request.is_none_or(|it| it.failure.refused_by != Some(PoolOwner::PyTorch))
        {
            return Err("PyTorch took memory, but no tensor was seen. The replay models only its native \
                        caching allocator, and not cudaMallocAsync or running with the cache off"
                .into());
        }
        // The allocator had not given up yet, so that is no request that the program was refused.
        let last_request =
            last_request.filter(|failed| !failed.is_attempt).map(|failed| failed.failure.clone());
        let first_device = process.devices.keys().next().copied();
        let fatal_here =
            last_request.as_ref().filter(|failure| failure.device.or(first_device) == Some(device));
        if let Some(failure) = fatal_here.filter(|failure| failure.size.is_none_or(|size| size == 0)) {
            let api = &failure.origin.api;
            return Err(format!("it died in {api}, which does not say how much it needed").into());
        }

        let (settings, left_out) = Settings::from_environment(process.allocator_options());
        let fraction_in_code = FractionInCode::find(process, device, total, settings);
        let mut unexplained = 0;
        let mut earlier_need = 0;
        if resumes_at.is_some() {
            unexplained = about.peak().moment.reading.or(about.reading).map_or(0, |reading| reading.outside);
            earlier_need = about.least_peak() + unexplained;
        }
        let fraction = fraction_in_code.map(|limit| limit.fraction).or(settings.fraction);
        let source = Source {
            device,
            card: total,
            total: if about.spilled() > 0 { LARGEST_CARD } else { total },
            resumes_at,
            died_here: fatal_here.is_some(),
            last_request,
            settings,
            is_since_torch_2_13: torch_version(process) >= vec![2, 13],
            limit: fraction.map(|fraction| memory_fraction::bytes(fraction, total)),
            unexplained,
            has_readings: !process.is_snapshot(),
        };
        let mut replay = Self {
            workload: Workload::new(process, source),
            recorded: settings,
            totals: Totals::default(),
            fraction_in_code,
            tie_breaks: Vec::new(),
            validated: Outcome::default(),
            earlier_need: if about.spilled() > 0 { earlier_need } else { earlier_need.min(total) },
        };
        // A program can change its settings in code, or set the variable too late for it to count.
        let flipped = Settings { expandable: !settings.expandable, ..settings };
        let mut candidates = vec![settings, flipped];
        if !candidates.contains(&Settings::default()) {
            candidates.push(Settings::default());
        }
        let mut furthest: Option<Outcome> = None;
        for candidate in candidates {
            let result = replay.reproduce_with(candidate);
            if let Some(end) = replay.totals.new_gap {
                return Err(NoPrediction::NewGap(end));
            }
            let Err(outcome) = result else { return Ok(replay) };
            if furthest.is_none_or(|best| progress(&outcome) > progress(&best)) {
                furthest = Some(outcome);
            }
        }
        Err(explain(&furthest.unwrap_or_default(), &left_out).into())
    }

    /// On failure, gives the outcome that got furthest.
    fn reproduce_with(&mut self, settings: Settings) -> Result<(), Outcome> {
        self.recorded = settings;
        let Source { card, total, .. } = self.workload.source;
        let mut simulations = [TieBreak::RisingAddresses, TieBreak::OldestSegment].map(|tie_break| {
            let conditions = self.conditions(settings, total, tie_break);
            // A limit is a share of the card, and not of what the driver would grant.
            let fraction = conditions.fraction.map(|it| it * (card as f64 / total as f64));
            Simulation::new(Conditions { is_validation: true, fraction, ..conditions })
        });
        self.totals = self.workload.play(&mut simulations);
        let outcomes @ [by_address, by_age] = simulations.map(Simulation::finish);

        let died_here = self.workload.source.died_here;
        let is_exact = |outcome: &&Outcome| {
            let ends_alike = outcome.out_of_memory.map_or(!died_here, |it| died_here && it.is_fatal_request);
            ends_alike && outcome.mismatch.is_none()
        };
        let best = outcomes.iter().filter(is_exact).min_by_key(|outcome| outcome.misplaced);
        self.validated = *best.ok_or(std::cmp::max_by_key(by_address, by_age, progress))?;
        let is_as_good = |it: &Outcome| is_exact(&it) && it.misplaced == self.validated.misplaced;
        let [likely, reversed] = if self.totals.addresses_fall {
            [TieBreak::FallingAddresses, TieBreak::RisingAddresses]
        } else {
            [TieBreak::RisingAddresses, TieBreak::FallingAddresses]
        };
        let allowed = [(likely, &by_address), (TieBreak::OldestSegment, &by_age), (reversed, &by_address)];
        let allowed = allowed.into_iter().filter(|(_, outcome)| is_as_good(outcome));
        self.tie_breaks = allowed.map(|(tie_break, _)| tie_break).collect();
        // A recording with no tie in it, as with expandable segments, allows every way.
        if self.workload.source.is_since_torch_2_13 {
            self.tie_breaks.sort_by_key(|&it| it != TieBreak::OldestSegment);
        }
        Ok(())
    }
}

/// The major and the minor number. Empty if the recording does not say.
fn torch_version(process: &Process) -> Vec<u32> {
    let version = process.facts.get(fact::TORCH).map_or("", String::as_str);
    version.split('.').take(2).map_while(|part| part.parse().ok()).collect()
}

/// How many allocations it made before it went wrong.
fn progress(outcome: &Outcome) -> u64 {
    let stopped = outcome.mismatch.map(|it| it.allocations_before);
    stopped.or(outcome.out_of_memory.map(|it| it.allocations_before)).unwrap_or(u64::MAX)
}

fn explain(outcome: &Outcome, left_out: &[String]) -> String {
    let at = format!("at allocation {}", number(progress(outcome).saturating_add(1)));
    let what = match (outcome.out_of_memory, outcome.mismatch) {
        (Some(OutOfMemory { is_fatal_request: false, .. }), _) => {
            format!("{at} the replay ran out of memory, and the run did not")
        }
        (_, Some(Mismatch { recorded, replayed, .. })) => {
            let difference = size(recorded.abs_diff(replayed));
            let way = if replayed > recorded { "more" } else { "less" };
            format!("{at} the run had {} reserved, and the replay {difference} {way}", size(recorded))
        }
        _ => {
            return "the request that it died of succeeds in the replay, so it met a limit other than the \
                    card's size"
                .into();
        }
    };
    match left_out {
        [] => format!(
            "{what}. The model leaves out pluggable allocators, quotas in the driver, settings that \
             change during the run, and any MemPool or record_stream() that the recording missed"
        ),
        _ => format!("{what}. It ran with {}, which the model leaves out", left_out.join(" and ")),
    }
}
