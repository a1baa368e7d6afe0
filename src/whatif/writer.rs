//! Keeps steps in bounded memory, and plays them to trials.
//!
//! Steps are cut into passages at places chosen by their content, so that each turn of a loop is made
//! of the same passages. Those are kept once, and a trial can skip what it has been through already.

use std::ops::ControlFlow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::step::{Batch, Cue, Step, mark};
use super::trial::{Trial, play_all};
use crate::allocator::Pool;

/// 64 MiB of them. The rest of a script with more that differ is read again for any trial that gets there.
const STEPS_KEPT: usize = 4 << 20;
const STEPS_IN_LATER_BATCHES: usize = 1 << 20;
const SHORTEST_PASSAGE: usize = 128;
const LONGEST_PASSAGE: usize = 4096;
/// A passage ends after one step in 2 to the power of this.
const CUT_BITS: u32 = 9;

pub struct Writer<'a> {
    trials: &'a mut [Trial],
    batch: Batch,
    known: FxHashMap<Arc<[Step]>, usize>,
    held: usize,
    most_held: usize,
    first_batch: Option<Batch>,
    /// How many passages the trials have been through already.
    to_skip: usize,
    is_wanted: bool,
    passage: Vec<Step>,
    /// A hash of the latest 64 steps.
    recent: u64,
    allocations: u64,
    allocations_before: u64,
    placing: u64,
}

impl<'a> Writer<'a> {
    /// `first_batch` has been played to the trials, if it is given.
    pub fn new(trials: &'a mut [Trial], first_batch: Option<Batch>) -> Self {
        Self {
            trials,
            batch: Batch::default(),
            known: FxHashMap::default(),
            held: 0,
            most_held: if first_batch.is_some() { STEPS_IN_LATER_BATCHES } else { STEPS_KEPT },
            to_skip: first_batch.as_ref().map_or(0, |batch| batch.cues.len()),
            first_batch,
            is_wanted: true,
            passage: Vec::new(),
            recent: 0,
            allocations: 0,
            allocations_before: 0,
            placing: 0,
        }
    }

    #[inline]
    pub fn push_allocation(&mut self, slot: u32, pool: Pool, size: u64, address: u64) {
        self.allocations += 1;
        self.placing = self.placing.wrapping_add(mark(slot, address));
        self.push(Step::Allocate { slot, pool, size });
    }

    #[inline]
    pub fn push(&mut self, step: Step) {
        self.recent = (self.recent << 1).wrapping_add(match step {
            Step::Allocate { slot, size, .. } => mark(slot, size),
            Step::Free { slot } => mark(slot, 0),
            _ => 0,
        });
        self.passage.push(step);
        let length = self.passage.len();
        if length >= LONGEST_PASSAGE
            || (length >= SHORTEST_PASSAGE && self.recent.leading_zeros() >= CUT_BITS)
        {
            self.end_passage();
        }
    }

    /// Breaks once every trial has ended.
    #[inline]
    pub fn flow(&self) -> ControlFlow<()> {
        if self.is_wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn end_passage(&mut self) {
        let allocations_before = std::mem::replace(&mut self.allocations_before, self.allocations);
        let placing = std::mem::take(&mut self.placing);
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return self.passage.clear();
        }
        let passage = self.known.get(&self.passage[..]).copied().unwrap_or_else(|| {
            let steps: Arc<[Step]> = self.passage[..].into();
            self.held += steps.len();
            self.known.insert(steps.clone(), self.batch.passages.len());
            self.batch.passages.push(steps);
            self.batch.passages.len() - 1
        });
        self.passage.clear();
        self.batch.cues.push(Cue { passage, allocations_before, placing });
        self.held += size_of::<Cue>().div_ceil(size_of::<Step>());
        if self.held >= self.most_held {
            play_all(self.trials, &self.batch);
            self.first_batch.get_or_insert(std::mem::take(&mut self.batch));
            self.known.clear();
            (self.held, self.most_held) = (0, self.most_held.min(STEPS_IN_LATER_BATCHES));
            self.is_wanted = !self.trials.iter().all(Trial::has_ended);
        }
    }

    /// Returns the first batch, and whether that is the whole script.
    pub fn finish(mut self) -> (Batch, bool) {
        self.end_passage();
        play_all(self.trials, &self.batch);
        self.first_batch.map_or((self.batch, true), |first| (first, false))
    }
}

#[cfg(test)]
mod tests {
    use super::super::trial::Conditions;
    use super::*;
    use crate::allocator::{Allocator, Settings, Ties, rounded};
    use crate::units::MIB;

    /// A loop that replaces tensors in 40 slots, and whose sizes change twice.
    fn requests() -> impl Iterator<Item = (u32, u64)> {
        let turn = |phase: u64| {
            (0..300).map(move |line| ((line * 7 % 40), rounded(mark(line, phase) % (phase * 9 * MIB))))
        };
        [(1, 200), (2, 3), (3, 100)]
            .into_iter()
            .flat_map(move |(phase, turns)| (0..turns).flat_map(move |_| turn(phase)))
    }

    #[test]
    fn skipping_passages_and_playing_in_batches_change_nothing() {
        for (card, expandable) in [(4096, false), (4096, true), (900, false), (500, false)] {
            let (card, settings) = (card * MIB, Settings { expandable, ..Settings::default() });
            let mut allocator = Allocator::new(settings, Ties::Rising, card);
            let mut slots = [None; 40];
            let fails_at = requests().position(|(slot, size)| {
                slots[slot as usize].inspect(|&id| allocator.free(id));
                slots[slot as usize] = allocator.allocate(Pool::serving(0, size), size);
                slots[slot as usize].is_none()
            });
            assert_eq!(fails_at.is_some(), card == 500 * MIB);

            let mut first_batch = None;
            for most_held in [STEPS_KEPT, 2000, 2000] {
                let (fraction, ties) = (None, Ties::Rising);
                let conditions = Conditions {
                    settings,
                    card,
                    fraction,
                    ties,
                    has_recorded_settings: true,
                    is_check: false,
                };
                let mut trials = [Trial::new(conditions)];
                first_batch.iter().for_each(|batch: &Batch| play_all(&mut trials, batch));
                let mut writer = Writer { most_held, ..Writer::new(&mut trials, first_batch) };
                for (slot, size) in requests() {
                    writer.push(Step::Free { slot });
                    writer.push_allocation(slot, Pool::serving(0, size), size, 0);
                }
                let (batch, is_whole) = writer.finish();
                assert_eq!(is_whole, most_held == STEPS_KEPT);
                assert!(!is_whole || batch.passages.len() * 4 < batch.cues.len());
                first_batch = (!is_whole).then_some(batch);
                let [outcome] = trials.map(Trial::finish);
                assert_eq!(outcome.shortage.map(|it| it.allocations_before as usize), fails_at);
                assert_eq!(outcome.peak_reserved, allocator.peak);
            }
        }
    }
}
