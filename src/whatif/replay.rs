//! Asks the model what else would have happened on one GPU.

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::judge::{Evidence, Lacking, Verdict};
use super::limit::OwnLimit;
use super::script::Script;
use super::transcribe::Totals;
use super::trial::{Conditions, Outcome, Trial};
use crate::allocator::{LARGE_SEGMENT, Settings, Ties, segment_size};

/// In allocations.
const LONG_RUN: u64 = 200_000;
pub const CUT_MEANWHILE: &str = "the size cap took some of its events while they were being read. Try again";

#[derive(Debug, Clone, Serialize)]
pub struct Prediction {
    pub conf: Settings,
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
    pub(super) script: Script<'a>,
    /// The settings that were in force, which the program may have changed from its environment's.
    pub recorded: Settings,
    pub(super) totals: Totals,
    pub(super) own_limit: Option<OwnLimit>,
    /// The ways of breaking ties that the recording allows, the likeliest first.
    pub(super) ties: Vec<Ties>,
    pub(super) checked: Outcome,
    /// What was in use at a peak that may lie before the last gap.
    pub(super) earlier_need: u64,
}

impl Replay<'_> {
    pub fn card(&self) -> u64 {
        self.script.source.total
    }

    /// One prediction for each of `choices`.
    pub fn predict(
        &mut self,
        choices: &[Settings],
        card: u64,
        search: Search,
    ) -> Result<Vec<Prediction>, String> {
        let mut evidence = Vec::<(Settings, Evidence)>::new();
        let mut share = |settings: Settings| {
            let settings = self.in_effect(settings);
            evidence.iter().position(|(same, _)| *same == settings).unwrap_or_else(|| {
                evidence.push((settings, self.evidence(settings)));
                evidence.len() - 1
            })
        };
        let places: Vec<usize> = choices.iter().map(|&settings| share(settings)).collect();
        loop {
            let (mut predictions, mut wanted) = (Vec::new(), FxHashSet::default());
            for (&settings, &place) in choices.iter().zip(&places) {
                match self.conclude(settings, &evidence[place].1, card, search) {
                    Ok(prediction) => predictions.push(prediction),
                    Err(lacking) => wanted.extend(lacking.into_iter().map(|case| (place, case))),
                }
            }
            if wanted.is_empty() {
                return Ok(predictions);
            }
            let conditions =
                wanted.iter().map(|&(place, (card, ties))| self.conditions(evidence[place].0, card, ties));
            let mut trials: Vec<Trial> = conditions.map(Trial::new).collect();
            if self.script.play(&mut trials).new_gap.is_some() {
                return Err(CUT_MEANWHILE.into());
            }
            for (&(place, case), trial) in wanted.iter().zip(trials) {
                evidence[place].1.outcomes.insert(case, trial.finish());
            }
        }
    }

    /// A limit on splitting that no segment reaches is no limit, and needs no trials of its own.
    fn in_effect(&self, settings: Settings) -> Settings {
        let largest = segment_size(self.totals.largest_request).max(LARGE_SEGMENT);
        let is_idle =
            !settings.expandable && largest < settings.max_split() && self.script.source.resumes_at.is_none();
        if is_idle { Settings { max_split_mb: None, ..settings } } else { settings }
    }

    /// A limit that was set in code overrides one in the settings.
    fn fraction(&self, settings: Settings) -> Option<f64> {
        self.own_limit.map(|limit| limit.fraction).or(settings.fraction)
    }

    pub(super) fn conditions(&self, settings: Settings, card: u64, ties: Ties) -> Conditions {
        let has_recorded_settings =
            Settings { fraction: self.recorded.fraction, ..settings } == self.recorded;
        Conditions {
            settings,
            card,
            fraction: self.fraction(settings),
            ties,
            has_recorded_settings,
            is_check: false,
        }
    }

    fn evidence(&self, settings: Settings) -> Evidence {
        let under_limit =
            self.fraction(settings).map_or(0, |it| (self.totals.least_limit as f64 / it) as u64);
        let checked = (settings == self.in_effect(self.recorded))
            .then_some(((self.card(), self.ties[0]), self.checked));
        Evidence {
            outcomes: checked.into_iter().collect(),
            likely_ties: self.ties[0],
            // With expandable segments a pool seldom has a second segment, and so has no ties to break.
            other_ties: if settings.expandable { Vec::new() } else { self.ties[1..].to_vec() },
            least_card: self.totals.least_card.max(under_limit).max(self.earlier_need),
            has_limit: self.fraction(settings).is_some(),
            is_long: self.totals.allocations > LONG_RUN,
        }
    }

    fn conclude(
        &self,
        settings: Settings,
        evidence: &Evidence,
        card: u64,
        search: Search,
    ) -> Result<Prediction, Lacking> {
        let outcome = evidence.outcome(card)?;
        let as_recorded = (settings, card) == (self.recorded, self.card());
        let fits = outcome.shortage.is_none() && (as_recorded || card >= self.earlier_need);
        let verdict = match as_recorded {
            true => Ok(if fits { Verdict::Fits } else { Verdict::DoesNotFit }),
            false => evidence.verdict(card),
        };
        let smallest = match search {
            Search::None => Ok(None),
            _ => evidence.smallest_card(search == Search::Firm),
        };
        let (verdict, smallest) = match (verdict, smallest) {
            (Ok(verdict), Ok(smallest)) => (verdict, smallest),
            (verdict, smallest) => {
                return Err(verdict.err().into_iter().chain(smallest.err()).flatten().collect());
            }
        };
        Ok(Prediction {
            conf: settings,
            capacity_bytes: card,
            as_recorded,
            fits,
            verdict,
            peak_reserved_bytes: outcome.peak_reserved,
            smallest_card_bytes: smallest.map(|it| if verdict == Verdict::Fits { it.min(card) } else { it }),
            fails_after_allocations: outcome
                .shortage
                .filter(|it| !it.is_fatal_request)
                .map(|it| it.allocations_before),
            grants_caught_request: outcome.granted_caught,
        })
    }
}
