//! Holds the model to one GPU's recording, and only then asks it what else would have happened.

use rustc_hash::FxHashSet;
use serde::Serialize;
use vramwhy_format::Layer;

use super::addresses::Ties;
use super::allocator::{LARGE_SEGMENT, segment_size};
use super::judge::{Evidence, Lacking, Verdict};
use super::limit::{self, OwnLimit};
use super::script::Script;
use super::transcribe::{Source, Totals};
use super::trial::{Conditions, Difference, Outcome, Trial};
use super::{LARGEST_CARD, Settings};
use crate::model::{Failed, Process};
use crate::units::{number, size};

/// In allocations.
const LONG_RUN: u64 = 200_000;
const CUT_MEANWHILE: &str = "the size cap took some of its events while they were being read. Try again";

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
    script: Script<'a>,
    /// The settings that were in force, which the program may have changed from its environment's.
    pub recorded: Settings,
    pub(super) totals: Totals,
    pub(super) own_limit: Option<OwnLimit>,
    /// The ways of breaking ties that the recording allows, the likeliest first.
    ties: Vec<Ties>,
    checked: Outcome,
    /// What was in use at a peak that may lie before the last gap.
    earlier_need: u64,
}

impl<'a> Replay<'a> {
    /// Replays up to `last_request`, or else to the end. An error says in words why nothing can be predicted.
    pub fn check(
        process: &'a mut Process,
        device: u32,
        last_request: Option<&Failed>,
    ) -> Result<Self, String> {
        let about = process.devices.get(&device).ok_or("this GPU was not used")?;
        let total = about.total().ok_or("the size of its card was never seen")?.min(LARGEST_CARD);
        if about.torch_allocated
            && about.tensor_allocations == 0
            && last_request.is_none_or(|it| it.failure.layer != Layer::Torch)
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
            return Err(format!("it died in {}, which does not say how much it needed", failure.origin.api));
        }

        let (settings, left_out) = Settings::of(process);
        let own_limit = OwnLimit::find(process, device, total, settings);
        let resumes_at = process.gaps.last().map(|&(_, end)| end);
        let unexplained = about.peak().moment.reading.or(about.reading).map_or(0, |reading| reading.outside);
        let earlier_need = resumes_at.map_or(0, |_| about.peak().bytes.max(about.tensor_peak) + unexplained);
        let fraction = own_limit.map(|limit| limit.fraction).or(settings.fraction);
        let source = Source {
            device,
            total,
            resumes_at,
            died_here: fatal_here.is_some(),
            last_request,
            settings,
            limit: fraction.map(|fraction| limit::bytes(fraction, total)),
            unexplained: resumes_at.map_or(0, |_| unexplained),
        };
        let mut replay = Self {
            script: Script::new(process, source),
            recorded: settings,
            totals: Totals::default(),
            own_limit,
            ties: Vec::new(),
            checked: Outcome::default(),
            earlier_need: earlier_need.min(total),
        };
        // A program can change its settings in code, or set the variable too late for it to count.
        let flipped = Settings { expandable: !settings.expandable, ..settings };
        let mut furthest: Option<Outcome> = None;
        for candidate in [settings, flipped]
            .into_iter()
            .chain(Some(Settings::default()).filter(|&it| it != settings && it != flipped))
        {
            match replay.reproduce_with(candidate) {
                _ if replay.totals.new_gap.is_some() => return Err(CUT_MEANWHILE.into()),
                Ok(()) => return Ok(replay),
                Err(outcome) if furthest.is_none_or(|best| progress(&outcome) > progress(&best)) => {
                    furthest = Some(outcome)
                }
                Err(_) => {}
            }
        }
        Err(explain(&furthest.unwrap_or_default(), &left_out))
    }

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

    /// On failure, gives the outcome that got furthest.
    fn reproduce_with(&mut self, settings: Settings) -> Result<(), Outcome> {
        self.recorded = settings;
        let check =
            |ties| Trial::new(Conditions { is_check: true, ..self.conditions(settings, self.card(), ties) });
        let mut trials = [Ties::Rising, Ties::Oldest].map(check);
        self.totals = self.script.play(&mut trials);
        let outcomes @ [by_address, by_age] = trials.map(Trial::finish);

        let ending = self.script.source.died_here.then_some(true);
        let is_exact =
            |it: &&Outcome| it.difference.is_none() && it.shortage.map(|it| it.is_fatal_request) == ending;
        let best = outcomes.iter().filter(is_exact).min_by_key(|outcome| outcome.misplaced);
        self.checked = *best.ok_or(std::cmp::max_by_key(by_address, by_age, progress))?;
        let is_as_good = |it: &Outcome| is_exact(&it) && it.misplaced == self.checked.misplaced;
        let [likely, reversed] = if self.totals.addresses_fall {
            [Ties::Falling, Ties::Rising]
        } else {
            [Ties::Rising, Ties::Falling]
        };
        let allowed = [(likely, &by_address), (Ties::Oldest, &by_age), (reversed, &by_address)];
        self.ties =
            allowed.into_iter().filter(|(_, outcome)| is_as_good(outcome)).map(|(ties, _)| ties).collect();
        Ok(())
    }

    /// A limit that was set in code overrides one in the settings.
    fn fraction(&self, settings: Settings) -> Option<f64> {
        self.own_limit.map(|limit| limit.fraction).or(settings.fraction)
    }

    fn conditions(&self, settings: Settings, card: u64, ties: Ties) -> Conditions {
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

fn progress(outcome: &Outcome) -> u64 {
    let stopped = outcome.difference.map(|it| it.allocations_before);
    stopped.or(outcome.shortage.map(|it| it.allocations_before)).unwrap_or(u64::MAX)
}

fn explain(outcome: &Outcome, left_out: &[String]) -> String {
    let at = format!("at allocation {}", number(progress(outcome).saturating_add(1)));
    let what = match (outcome.shortage, outcome.difference) {
        (Some(shortage), _) if !shortage.is_fatal_request => format!("{at} the replay ran out of memory, and the run did not"),
        (_, Some(Difference { recorded, replayed, .. })) => format!(
            "{at} the run had {} reserved, and the replay {} {}",
            size(recorded),
            size(recorded.abs_diff(replayed)),
            if replayed > recorded { "more" } else { "less" }
        ),
        _ => return "the request that it died of succeeds in the replay, so it met a limit other than the card's size".into(),
    };
    match left_out {
        [] => format!(
            "{what}. The model leaves out frees that record_stream() delays, MemPool, pluggable allocators, \
             quotas in the driver, and settings that change during the run"
        ),
        _ => format!("{what}. It ran with {}, which the model leaves out", left_out.join(" and ")),
    }
}
