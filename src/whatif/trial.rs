//! One run that never happened: a script, played to the allocator under one set of conditions.

use rustc_hash::FxHashMap;

use super::limit;
use super::step::{Batch, Cue, Opening, Step, mark};
use crate::allocator::{Addresses, Allocator, Id, Pool, Settings, Ties};
use crate::parallel;

#[derive(Debug, Clone, Copy)]
pub struct Conditions {
    pub settings: Settings,
    pub card: u64,
    /// The share of the card that the process may use, wherever that was set.
    pub fraction: Option<f64>,
    pub ties: Ties,
    /// Whether the recording was made with these settings, so that its cache can be taken over after a gap.
    pub has_recorded_settings: bool,
    /// Whether to stop at the first difference from the recording.
    pub is_check: bool,
}

/// The request that a trial ran out of memory on.
#[derive(Debug, Clone, Copy)]
pub struct Shortage {
    /// Whether it is the one that the recorded run died of.
    pub is_fatal_request: bool,
    pub allocations_before: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Difference {
    pub allocations_before: u64,
    pub recorded: u64,
    pub replayed: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Outcome {
    pub shortage: Option<Shortage>,
    pub peak_reserved: u64,
    /// The most of the card that was in use, if the allocator was never refused. A larger card changes nothing.
    pub unforced_peak: Option<u64>,
    /// Whether a request succeeded that the program had been refused and had done without.
    pub granted_caught: bool,
    /// Where reserved bytes first differed from the recording's.
    pub difference: Option<Difference>,
    /// How many passages put a tensor elsewhere than the recording did.
    pub misplaced: u64,
}

pub struct Trial {
    conditions: Conditions,
    allocator: Allocator,
    slots: Vec<Option<Id>>,
    outside: u64,
    graph_pools: u64,
    recorded_reserved: u64,
    allocations: u64,
    is_at_fatal_request: bool,
    most_of_card: u64,
    /// Identifies which tensor has which block. With the segments, that is all of the allocator's state.
    state: u64,
    placing: u64,
    outcome: Outcome,
}

impl Trial {
    pub fn new(conditions: Conditions) -> Self {
        let mut trial = Self {
            conditions,
            allocator: Allocator::new(conditions.settings, conditions.ties, conditions.card),
            slots: Vec::new(),
            outside: 0,
            graph_pools: 0,
            recorded_reserved: 0,
            allocations: 0,
            is_at_fatal_request: false,
            most_of_card: 0,
            state: 0,
            placing: 0,
            outcome: Outcome::default(),
        };
        trial.set_beside(0, 0);
        trial
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.outcome.shortage.is_some() || (self.conditions.is_check && self.outcome.difference.is_some())
    }

    pub fn finish(mut self) -> Outcome {
        self.note_peaks();
        let is_unforced = !self.allocator.was_refused && self.outcome.shortage.is_none();
        Outcome { unforced_peak: is_unforced.then_some(self.most_of_card), ..self.outcome }
    }

    /// A passage that finds the allocator as it did before, leaves it as it did before. Such passages
    /// are put off, and dropped when they have led back to the state that the allocator is really in.
    pub fn play(&mut self, batch: &Batch) {
        let mut seen = FxHashMap::<(usize, u64), (u64, u64)>::default();
        let (mut first_put_off, mut state) = (0, self.state);
        for (index, cue) in batch.cues.iter().enumerate() {
            let placing = if let Some(&(after, placing)) = seen.get(&(cue.passage, state)) {
                state = after;
                placing
            } else {
                batch.cues[first_put_off..index].iter().for_each(|cue| _ = self.perform(batch, cue));
                match self.perform(batch, cue) {
                    _ if self.has_ended() => return,
                    true => drop(seen.insert((cue.passage, state), (self.state, self.placing))),
                    false => seen.clear(),
                }
                state = self.state;
                self.placing
            };
            self.outcome.misplaced += u64::from(placing != cue.placing);
            if state == self.state {
                first_put_off = index + 1;
            }
        }
        batch.cues[first_put_off..].iter().for_each(|cue| _ = self.perform(batch, cue));
    }

    /// Returns whether it did nothing but make and free tensors inside the segments that there were.
    fn perform(&mut self, batch: &Batch, cue: &Cue) -> bool {
        let (changes, mut is_plain) = (self.allocator.changes, true);
        (self.allocations, self.placing) = (cue.allocations_before, 0);
        for step in &batch.passages[cue.passage][..] {
            if self.has_ended() {
                break;
            }
            match *step {
                Step::Allocate { slot, pool, size } => {
                    self.allocate(slot, pool, size);
                    self.compare();
                    self.allocations += 1;
                }
                Step::Free { slot } => self.free(slot),
                _ => {
                    is_plain = false;
                    self.take_rare_step(step);
                }
            }
        }
        is_plain && changes == self.allocator.changes
    }

    #[cold]
    fn take_rare_step(&mut self, step: &Step) {
        match *step {
            Step::Caught { pool, size } => {
                if let Some(id) = self.allocator.allocate(pool, size) {
                    self.allocator.free(id);
                    self.outcome.granted_caught = true;
                }
                self.compare();
            }
            Step::EmptyCache => self.allocator.empty_cache(),
            Step::Outside(bytes) => {
                // When it was taken is not known, so the cache may have been emptied for it.
                if self.allocator.reserved + self.graph_pools + bytes > self.conditions.card {
                    self.allocator.was_refused = true;
                    self.allocator.empty_cache();
                }
                self.set_beside(bytes, self.graph_pools);
            }
            // PyTorch makes no room for another library, nor during a capture.
            Step::OtherRequest(bytes) => self.set_beside(bytes, self.graph_pools),
            Step::GraphPools(bytes) => self.set_beside(self.outside, bytes),
            Step::Reserved(bytes) => self.recorded_reserved = bytes,
            Step::Segment(address) if self.outcome.difference.is_none() => {
                self.allocator.recorded_address = Some(address)
            }
            Step::Fatal => self.is_at_fatal_request = true,
            Step::Resume(ref opening) => self.resume(opening),
            Step::Segment(_) | Step::Allocate { .. } | Step::Free { .. } => {}
        }
    }

    #[inline]
    fn allocate(&mut self, slot: u32, pool: Pool, size: u64) {
        match self.allocator.allocate(pool, size) {
            Some(id) => hold(&mut self.slots, slot, id),
            None => return self.run_short(),
        }
        let Some(id) = self.slots[slot as usize] else { return };
        let block = &self.allocator.blocks[id];
        self.placing =
            self.placing.wrapping_add(mark(slot, Addresses::as_recorded(block.base + block.offset)));
        self.state = self.state.wrapping_add(self.mark_of(slot, id));
    }

    #[inline]
    fn free(&mut self, slot: u32) {
        if let Some(id) = self.slots.get_mut(slot as usize).and_then(Option::take) {
            self.state = self.state.wrapping_sub(self.mark_of(slot, id));
            self.allocator.free(id);
        }
    }

    #[inline]
    fn mark_of(&self, slot: u32, id: Id) -> u64 {
        let block = &self.allocator.blocks[id];
        mark(slot, mark(slot, block.base + block.offset) ^ block.size)
    }

    #[inline]
    fn compare(&mut self) {
        let (recorded, replayed) = (self.recorded_reserved, self.allocator.reserved);
        self.allocator.recorded_address = None;
        if recorded != replayed && self.outcome.difference.is_none() {
            self.outcome.difference =
                Some(Difference { allocations_before: self.allocations, recorded, replayed });
        }
    }

    fn resume(&mut self, opening: &Opening) {
        let Conditions { has_recorded_settings, settings, .. } = self.conditions;
        let has_room = opening.reserved <= self.allocator.room.min(self.allocator.limit);
        if has_recorded_settings && has_room && settings.expandable == opening.is_expandable {
            for segment in &opening.segments {
                self.allocator.restore(segment, |slot, id| hold(&mut self.slots, slot, id));
            }
        } else {
            for request in &opening.requests {
                if let Step::Allocate { slot, pool, size } = *request {
                    self.allocate(slot, pool, size);
                }
            }
        }
        self.compare();
    }

    fn set_beside(&mut self, outside: u64, graph_pools: u64) {
        self.note_peaks();
        let Conditions { card, fraction, .. } = self.conditions;
        let limit = fraction.map_or(u64::MAX, |fraction| limit::bytes(fraction, card));
        let reserved = self.allocator.reserved + graph_pools;
        if reserved + outside > card || reserved > limit {
            return self.run_short();
        }
        (self.outside, self.graph_pools) = (outside, graph_pools);
        (self.allocator.room, self.allocator.limit) = (card - outside - graph_pools, limit - graph_pools);
    }

    fn note_peaks(&mut self) {
        let peak = std::mem::replace(&mut self.allocator.peak, self.allocator.reserved) + self.graph_pools;
        self.outcome.peak_reserved = self.outcome.peak_reserved.max(peak);
        self.most_of_card = self.most_of_card.max(peak + self.outside);
    }

    fn run_short(&mut self) {
        self.outcome.shortage = Some(Shortage {
            is_fatal_request: self.is_at_fatal_request,
            allocations_before: self.allocations,
        });
    }
}

#[inline]
fn hold(slots: &mut Vec<Option<Id>>, slot: u32, id: Id) {
    if slots.len() <= slot as usize {
        slots.resize(slot as usize + 1, None);
    }
    slots[slot as usize] = Some(id);
}

pub fn play_all(trials: &mut [Trial], batch: &Batch) {
    parallel::map(trials, &mut (), || (), |(), trial| trial.play(batch));
}
