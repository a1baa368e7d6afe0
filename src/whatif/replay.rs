//! Asks the model what else would have happened on one GPU.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Serialize, Serializer};

use super::extract::Totals;
use super::memory_fraction::FractionInCode;
use super::simulation::{Conditions, Outcome, Simulation};
use super::verdict::{LARGEST_CARD, MissingCases, Outcomes, Verdict};
use super::workload::Workload;
use crate::allocator::{LARGE_SEGMENT, Settings, TieBreak, segment_size};

/// In allocations.
const LONG_RUN: u64 = 200_000;

pub enum NoPrediction {
    /// The size cap has made a new gap, which ends at this time, since the process was summarized.
    NewGap(u64),
    Because(String),
}

impl<T: Into<String>> From<T> for NoPrediction {
    fn from(reason: T) -> Self {
        Self::Because(reason.into())
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Prediction {
    pub conf: Settings,
    /// It is [`LARGEST_CARD`] where no size is known, and then null in the JSON.
    #[serde(serialize_with = "serialize_card")]
    pub capacity_bytes: u64,
    /// Whether these are the recording's own settings and card, so that the outcome is a fact.
    pub as_recorded: bool,
    /// What happened in the replay, however narrowly.
    pub fits: bool,
    pub verdict: Verdict,
    pub peak_reserved_bytes: u64,
    pub smallest_card_bytes: Option<u64>,
    /// How many tensors it made before it ran out, if that was before any request that the run died of.
    pub fails_after_allocations: Option<u64>,
    #[serde(skip)]
    pub grants_caught_request: bool,
}

impl Prediction {
    pub fn card(&self) -> Option<u64> {
        known_card(self.capacity_bytes)
    }
}

fn known_card(bytes: u64) -> Option<u64> {
    (bytes < LARGEST_CARD).then_some(bytes)
}

fn serialize_card<S: Serializer>(bytes: &u64, out: S) -> Result<S::Ok, S::Error> {
    known_card(*bytes).serialize(out)
}

/// Whether to look for the smallest card too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    None,
    /// The first that the run fits on.
    LowerBound,
    /// The first that can be relied on, once the margin is added.
    Firm,
}

/// A recording that the model has been seen to reproduce.
pub struct Replay<'a> {
    pub(super) workload: Workload<'a>,
    /// The settings that were in force, which the program may have changed from its environment's.
    pub recorded: Settings,
    pub(super) totals: Totals,
    pub(super) fraction_in_code: Option<FractionInCode>,
    /// The ways of breaking ties that the recording allows, the likeliest first.
    pub(super) tie_breaks: Vec<TieBreak>,
    pub(super) validated: Outcome,
    /// What was in use at a peak that may lie before the last gap.
    pub(super) earlier_need: u64,
}

impl Replay<'_> {
    pub fn card(&self) -> u64 {
        self.workload.source.card
    }

    /// One prediction for each of `choices`.
    pub fn predict(
        &mut self,
        choices: &[Settings],
        card: u64,
        search: Search,
    ) -> Result<Vec<Prediction>, NoPrediction> {
        // Choices that have the same effect share their outcomes.
        let mut outcomes = Vec::<(Settings, Outcomes)>::new();
        let mut places = Vec::new();
        for &choice in choices {
            let settings = self.in_effect(choice);
            if outcomes.iter().all(|(same, _)| *same != settings) {
                outcomes.push((settings, self.outcomes(settings)));
            }
            places.extend(outcomes.iter().position(|(same, _)| *same == settings));
        }
        loop {
            let mut predictions = Vec::new();
            let mut wanted = FxHashSet::default();
            for (&settings, &place) in choices.iter().zip(&places) {
                match self.conclude(settings, &outcomes[place].1, card, search) {
                    Ok(prediction) => predictions.push(prediction),
                    Err(missing) => wanted.extend(missing.into_iter().map(|case| (place, case))),
                }
            }
            if wanted.is_empty() {
                return Ok(predictions);
            }
            let mut simulations = Vec::new();
            for &(place, (card, tie_break)) in &wanted {
                simulations.push(Simulation::new(self.conditions(outcomes[place].0, card, tie_break)));
            }
            if let Some(end) = self.workload.play(&mut simulations).new_gap {
                return Err(NoPrediction::NewGap(end));
            }
            for (&(place, case), simulation) in wanted.iter().zip(simulations) {
                outcomes[place].1.by_case.insert(case, simulation.finish());
            }
        }
    }

    /// Drops a `max_split_size_mb` that no segment reaches, since it needs no simulations of its own.
    fn in_effect(&self, settings: Settings) -> Settings {
        let largest = segment_size(self.totals.largest_request).max(LARGE_SEGMENT);
        let is_idle = !settings.expandable
            && largest < settings.max_split()
            && self.workload.source.resumes_at.is_none();
        if is_idle { Settings { max_split_mb: None, ..settings } } else { settings }
    }

    /// A limit that was set in code overrides one in the settings.
    fn fraction(&self, settings: Settings) -> Option<f64> {
        self.fraction_in_code.map(|limit| limit.fraction).or(settings.fraction)
    }

    pub(super) fn conditions(&self, settings: Settings, card: u64, tie_break: TieBreak) -> Conditions {
        let has_recorded_settings =
            Settings { fraction: self.recorded.fraction, ..settings } == self.recorded;
        let fraction = self.fraction(settings);
        Conditions {
            settings,
            card,
            fraction,
            tie_break,
            has_recorded_settings,
            empties_cache_for_mem_pools: self.workload.source.is_since_torch_2_13,
            is_validation: false,
        }
    }

    fn outcomes(&self, settings: Settings) -> Outcomes {
        let under_limit =
            self.fraction(settings).map_or(0, |it| (self.totals.least_limit as f64 / it) as u64);
        let mut by_case = FxHashMap::default();
        if settings == self.in_effect(self.recorded) {
            by_case.insert((self.workload.source.total, self.tie_breaks[0]), self.validated);
        }
        Outcomes {
            by_case,
            likely_tie_break: self.tie_breaks[0],
            // With expandable segments a pool seldom has a second segment, and so has no ties to break.
            other_tie_breaks: if settings.expandable { Vec::new() } else { self.tie_breaks[1..].to_vec() },
            least_card: self.totals.least_card.max(under_limit).max(self.earlier_need),
            has_limit: self.fraction(settings).is_some(),
            is_long: self.totals.allocations > LONG_RUN,
        }
    }

    fn conclude(
        &self,
        settings: Settings,
        outcomes: &Outcomes,
        card: u64,
        search: Search,
    ) -> Result<Prediction, MissingCases> {
        let outcome = outcomes.outcome(card)?;
        let as_recorded = (settings, card) == (self.recorded, self.workload.source.total);
        let fits = outcome.out_of_memory.is_none() && (as_recorded || card >= self.earlier_need);
        let as_it_went = if fits { Verdict::Fits } else { Verdict::DoesNotFit };
        let verdict = if as_recorded { Ok(as_it_went) } else { outcomes.verdict(card) };
        let smallest = match search {
            Search::None => Ok(None),
            _ => outcomes.smallest_card(search == Search::Firm),
        };
        let (verdict, smallest) = match (verdict, smallest) {
            (Ok(verdict), Ok(smallest)) => (verdict, smallest),
            (Err(missing), Ok(_)) | (Ok(_), Err(missing)) => return Err(missing),
            (Err(missing), Err(more)) => return Err([missing, more].concat()),
        };
        let early_failure = outcome.out_of_memory.filter(|it| !it.is_fatal_request);
        Ok(Prediction {
            conf: settings,
            capacity_bytes: card,
            as_recorded,
            fits,
            verdict,
            peak_reserved_bytes: outcome.peak_reserved,
            smallest_card_bytes: smallest.map(|it| if verdict == Verdict::Fits { it.min(card) } else { it }),
            fails_after_allocations: early_failure.map(|it| it.allocations_before),
            grants_caught_request: outcome.granted_caught,
        })
    }
}
