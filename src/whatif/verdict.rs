//! Which simulations a verdict and a smallest card need, and what they come to.
//!
//! A long workload may be read again for each round of simulations, so nothing here runs one. A method
//! either has its answer, or names the cases that it lacks and is called again after the next round.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::simulation::Outcome;
use crate::allocator::TieBreak;
use crate::units::MIB;

/// 256 TiB, which keeps every sum and address of the model in range.
pub const LARGEST_CARD: u64 = 1 << 48;
/// Addresses in a run that never happened are unknown, and a slightly larger card can fail where a
/// smaller one did not. So a verdict must hold on every card within this share of the one asked about.
const MARGIN: f64 = 0.05;
/// The smallest card is found to one part in this.
const PRECISION: u64 = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Fits,
    TooClose,
    DoesNotFit,
}

/// A card's size, and how ties are broken on it.
pub type Case = (u64, TieBreak);
pub type MissingCases = Vec<Case>;

/// All that is known about one choice of settings.
#[derive(Default)]
pub struct Outcomes {
    pub by_case: FxHashMap<Case, Outcome>,
    pub likely_tie_break: TieBreak,
    pub other_tie_breaks: Vec<TieBreak>,
    /// No card below this can do.
    pub least_card: u64,
    pub has_limit: bool,
    /// Whether simulations take so long that only the top of the margin above a smallest card is tried.
    pub is_long: bool,
}

fn scaled(card: u64, factor: f64) -> u64 {
    (card as f64 * factor) as u64
}

impl Outcomes {
    pub fn outcome(&self, card: u64) -> Result<Outcome, MissingCases> {
        let case = (card, self.likely_tie_break);
        self.by_case.get(&case).copied().ok_or_else(|| vec![case])
    }

    pub fn fits(&self, card: u64) -> Result<bool, MissingCases> {
        Ok(self.results(vec![(card, self.likely_tie_break)])?[0].1)
    }

    pub fn verdict(&self, card: u64) -> Result<Verdict, MissingCases> {
        let fits = self.fits(card)?;
        let edge = scaled(card, if fits { 1.0 - MARGIN } else { 1.0 + MARGIN });
        if self.results(self.band(card, edge))?.iter().any(|&(_, also)| also != fits) {
            return Ok(Verdict::TooClose);
        }
        Ok(if fits { Verdict::Fits } else { Verdict::DoesNotFit })
    }

    /// With `is_firm`, the run also fits on the cards up to the margin above it.
    pub fn smallest_card(&self, is_firm: bool) -> Result<Option<u64>, MissingCases> {
        let mut too_small = self.least_card.saturating_sub(1).min(LARGEST_CARD);
        while let Some(card) = self.fitting_card_above(too_small)? {
            let top = scaled(card, 1.0 / (1.0 - MARGIN));
            let mut above = self.band(top, card);
            above.retain(|&(card, _)| is_firm && (card == top || !self.is_long));
            match self.results(above)?.iter().filter(|(_, fits)| !fits).map(|&(card, _)| card).max() {
                Some(failed) => too_small = failed.max(card),
                None => return Ok(Some(card)),
            }
        }
        Ok(None)
    }

    /// Works upwards, since a simulation that fails is over sooner.
    fn fitting_card_above(&self, mut too_small: u64) -> Result<Option<u64>, MissingCases> {
        let unit = (too_small / PRECISION).max(1).next_multiple_of(2 * MIB);
        // Often nothing is wasted, and the very next card is the answer.
        too_small = (too_small + 1).next_multiple_of(2 * MIB);
        if too_small <= LARGEST_CARD && self.fits(too_small)? {
            return Ok(Some(too_small));
        }
        let mut stride = unit;
        loop {
            let card = too_small.saturating_add(stride);
            if card > LARGEST_CARD {
                return Ok(None);
            }
            if self.fits(card)? {
                break;
            }
            too_small = card;
            stride *= 2;
        }
        while stride > unit {
            stride /= 2;
            if !self.fits(too_small + stride)? {
                too_small += stride;
            }
        }
        Ok(Some(too_small + stride))
    }

    /// The cases that stand for every card from `card` to `edge`.
    fn band(&self, card: u64, edge: u64) -> Vec<Case> {
        let cards = [card, (2 * card + edge) / 3, (card + 2 * edge) / 3, edge];
        let others = self.other_tie_breaks.iter().flat_map(|&other| [(cards[0], other), (cards[1], other)]);
        cards.iter().map(|&card| (card, self.likely_tie_break)).chain(others).collect()
    }

    /// Each case's card, and whether the run fits on it.
    fn results(&self, mut cases: Vec<Case>) -> Result<Vec<(u64, bool)>, MissingCases> {
        let results: Option<_> = cases.iter().map(|&case| Some((case.0, self.known(case)?))).collect();
        cases.retain(|&case| self.known(case).is_none());
        results.ok_or(cases)
    }

    fn known(&self, case @ (card, _): Case) -> Option<bool> {
        let has_room = |outcome: &Outcome| outcome.unconstrained_peak.is_some_and(|peak| peak <= card);
        if card < self.least_card {
            Some(false)
        } else if let Some(outcome) = self.by_case.get(&case) {
            Some(outcome.out_of_memory.is_none())
        } else {
            let mut alike = self.by_case.iter().filter(|((_, tie_break), _)| *tie_break == case.1);
            (!self.has_limit && alike.any(|(_, outcome)| has_room(outcome))).then_some(true)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::simulation::OutOfMemory;
    use super::*;

    fn answer<T>(fits: impl Fn(u64) -> bool, question: impl Fn(&Outcomes) -> Result<T, MissingCases>) -> T {
        let mut outcomes = Outcomes { least_card: 500 * MIB, ..Outcomes::default() };
        loop {
            let missing = match question(&outcomes) {
                Ok(answer) => return answer,
                Err(missing) => missing,
            };
            for case in missing {
                let out_of_memory = OutOfMemory { is_fatal_request: false, allocations_before: 0 };
                let out_of_memory = (!fits(case.0 / MIB)).then_some(out_of_memory);
                outcomes.by_case.insert(case, Outcome { out_of_memory, ..Outcome::default() });
            }
        }
    }

    #[test]
    fn within_a_twentieth_of_the_need_is_too_close() {
        let verdicts =
            [940, 960, 1000, 1040, 1060].map(|card| answer(|mib| mib >= 1000, |it| it.verdict(card * MIB)));
        use Verdict::*;
        assert_eq!(verdicts, [DoesNotFit, TooClose, TooClose, TooClose, Fits]);
    }

    #[test]
    fn the_smallest_card_is_above_any_failure_within_the_margin() {
        let fits = |mib| (500..510).contains(&mib) || mib >= 540;
        let smallest = |is_firm| answer(fits, |it| it.smallest_card(is_firm)).unwrap() / MIB;
        assert!((500..505).contains(&smallest(false)) && (540..545).contains(&smallest(true)));
        assert_eq!(answer(|_| false, |it| it.smallest_card(true)), None);
    }
}
