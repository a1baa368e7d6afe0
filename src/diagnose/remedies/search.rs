//! Finds the cheapest settings with which a step would fit.

use super::effects;
use super::setup::Setup;
use crate::frameworks::Setting;
use crate::step::{Batch, GradientsKept, Step, Work};

const MOST_REMEDIES: usize = 4;
/// A setting that saves less than this share of the need is not worth naming.
const LEAST_SAVING: f64 = 0.03;
/// A batch that divides the present one is preferred, unless it is under this share of the largest that fits.
const CLOSE_DIVISOR: f64 = 0.7;
const MOST_DIVISORS_TRIED: usize = 1000;
const FEWEST_NEW_TOKENS: u64 = 32;

/// Settings to apply together.
#[derive(Debug, Clone)]
pub struct Remedy {
    /// Each with its number, if it has one.
    pub settings: Vec<(Setting, u64)>,
    pub need: u64,
    pub is_enough: bool,
    cost: f64,
}

impl Remedy {
    pub fn number(&self, setting: Setting) -> Option<u64> {
        self.settings.iter().find(|(it, _)| *it == setting).map(|&(_, number)| number)
    }

    fn includes(&self, other: &Self) -> bool {
        other
            .settings
            .iter()
            .all(|&(setting, _)| setting == Setting::Accumulation || self.number(setting).is_some())
    }
}

struct Search<'a> {
    step: &'a Step,
    setup: &'a Setup,
    batch: Option<Batch>,
    card: u64,
}

/// The largest number in `1..end` that passes `test`, which holds for all below one that it holds for.
fn largest(end: u64, test: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut passes, mut fails) = (0, end);
    while fails - passes > 1 {
        let middle = passes + (fails - passes) / 2;
        *if test(middle) { &mut passes } else { &mut fails } = middle;
    }
    (passes > 0).then_some(passes)
}

impl Search<'_> {
    /// These settings, with as large a batch as then fits.
    fn try_settings(&self, settings: &[Setting]) -> Remedy {
        let mut step = self.step.clone();
        settings.iter().for_each(|&setting| effects::apply(setting, &mut step, self.setup));
        let remedy = Remedy {
            settings: settings.iter().map(|&setting| (setting, 0)).collect(),
            need: step.need(1.0),
            // As it stands the step has failed, whatever an estimate says.
            is_enough: !settings.is_empty() && step.safe_need(1.0) <= self.card,
            cost: settings.iter().map(|setting| setting.cost()).sum(),
        };
        if remedy.is_enough {
            return remedy;
        }
        let accumulating = || self.with_smaller_batch(&remedy, step.clone(), step.work == Work::Training);
        accumulating()
            .or_else(|| self.with_smaller_batch(&remedy, step.clone(), false))
            .or_else(|| self.with_shorter_sequences(&remedy, step.clone()))
            .unwrap_or(remedy)
    }

    fn with_smaller_batch(&self, remedy: &Remedy, mut step: Step, accumulates: bool) -> Option<Remedy> {
        /// Without accumulation a smaller batch changes what is learnt.
        const UNACCUMULATED: f64 = 6.0;
        let Batch { size: now, accumulation, .. } = self.batch?;
        if accumulates {
            step.gradients_kept = GradientsKept::Always;
        }
        let share = |size: u64| size as f64 / now as f64;
        let mut size = largest(now, |size| step.safe_need(share(size)) <= self.card)?;
        let mut remedy = remedy.clone();
        if accumulates {
            let counts = (now.div_ceil(size)..=now)
                .take_while(|count| (now / count) as f64 >= CLOSE_DIVISOR * size as f64);
            let count =
                counts.take(MOST_DIVISORS_TRIED).find(|count| now % count == 0).unwrap_or(now.div_ceil(size));
            size = now.div_ceil(count);
            remedy.settings.push((Setting::Accumulation, count.saturating_mul(accumulation)));
        } else {
            // Two digits are all that an estimate supports.
            size -= size % 10u64.pow(size.ilog10().saturating_sub(1));
            if step.work == Work::Training {
                remedy.cost += UNACCUMULATED;
            }
        }
        remedy.settings.push((Setting::Batch, size));
        remedy.settings.sort();
        remedy.cost += Setting::Batch.cost() - share(size).log2();
        Some(Remedy { need: step.need(share(size)), is_enough: true, ..remedy })
    }

    /// For when a batch of 1 is too large. What scales with the batch scales at least as fast with the length.
    fn with_shorter_sequences(&self, remedy: &Remedy, mut step: Step) -> Option<Remedy> {
        const ROUND_LENGTH: u64 = 256;
        let Batch { size, accumulation, tokens } = self.batch?;
        let (_, length) = tokens.filter(|_| !matches!(step.work, Work::Generation { .. }))?;
        let mut remedy = remedy.clone();
        if size > 1 {
            remedy.settings.push((Setting::Batch, 1));
        }
        if size > 1 && step.work == Work::Training {
            remedy.settings.push((Setting::Accumulation, size.saturating_mul(accumulation)));
            step.gradients_kept = GradientsKept::Always;
        }
        let share = |rounds: u64| (rounds * ROUND_LENGTH) as f64 / length as f64 / size as f64;
        let rounds =
            largest(length.div_ceil(ROUND_LENGTH), |rounds| step.safe_need(share(rounds)) <= self.card)?;
        remedy.settings.push((Setting::Length, rounds * ROUND_LENGTH));
        remedy.settings.sort();
        // Text that is cut is lost, so each halving counts for more than a setting that only costs time.
        remedy.cost +=
            Setting::Length.cost() - Setting::MixedPrecision.cost() * (share(rounds) * size as f64).log2();
        Some(Remedy { need: step.need(share(rounds)), is_enough: true, ..remedy })
    }

    fn with_fewer_tokens(&self) -> Option<Remedy> {
        let Work::Generation { prompt, length } = self.step.work else { return None };
        let with =
            |new| Step { work: Work::Generation { prompt, length: prompt + new }, ..self.step.clone() };
        let new = largest(length.checked_sub(prompt)?, |new| with(new).safe_need(1.0) <= self.card)?;
        let settings = vec![(Setting::NewTokens, new)];
        let remedy =
            Remedy { settings, need: with(new).need(1.0), is_enough: true, cost: Setting::NewTokens.cost() };
        (new >= FEWEST_NEW_TOKENS).then_some(remedy)
    }
}

pub struct Remedies {
    /// Those that are enough, the cheapest first, and then single settings that are not, by what they save.
    pub ranked: Vec<Remedy>,
    /// The batch that fits with nothing else changed.
    pub batch_that_fits: Option<u64>,
}

pub fn find(step: &Step, setup: &Setup, batch: Option<Batch>, card: u64) -> Remedies {
    let search = Search { step, setup, batch, card };
    let available = &setup.available;
    let subset = |bits: u32| -> Vec<Setting> {
        available.iter().enumerate().filter(|(place, _)| bits >> place & 1 == 1).map(|(_, &it)| it).collect()
    };
    let mut all: Vec<Remedy> =
        (0..1 << available.len()).map(|bits| search.try_settings(&subset(bits))).collect();
    let batch_that_fits = all[0].number(Setting::Batch).filter(|_| all[0].number(Setting::Length).is_none());
    all.extend(search.with_fewer_tokens());
    let (mut enough, mut others): (Vec<_>, Vec<_>) = all.into_iter().partition(|remedy| remedy.is_enough);
    enough.sort_by(|one, other| one.cost.total_cmp(&other.cost));
    let worth_naming = (step.need(1.0) as f64 * (1.0 - LEAST_SAVING)) as u64;
    others.retain(|remedy| remedy.settings.len() == 1 && remedy.need < worth_naming);
    others.sort_by_key(|remedy| remedy.need);

    let mut ranked: Vec<Remedy> = Vec::new();
    for remedy in enough.into_iter().chain(others) {
        let is_batch_alone = remedy.is_enough
            && remedy.settings.iter().all(|it| matches!(it.0, Setting::Batch | Setting::Accumulation));
        if (ranked.len() < MOST_REMEDIES || is_batch_alone)
            && !ranked.iter().any(|better| remedy.includes(better))
        {
            ranked.push(remedy);
        }
    }
    Remedies { ranked, batch_that_fits }
}
