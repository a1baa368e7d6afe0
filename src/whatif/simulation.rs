//! One run that never happened: a workload, played to the allocator under one set of conditions.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::memory_fraction;
use super::op::{Batch, InitialCache, Occurrence, Op, mix};
use crate::allocator::{Addresses, Allocator, BlockId, BlockPool, Settings, TieBreak};
use crate::parallel;

#[derive(Debug, Clone, Copy, Default)]
pub struct Conditions {
    pub settings: Settings,
    pub card: u64,
    /// The share of the card that the process may use, wherever that was set.
    pub fraction: Option<f64>,
    pub tie_break: TieBreak,
    /// Whether the recording was made with these settings, so that its cache can be taken over after a gap.
    pub has_recorded_settings: bool,
    /// Whether to stop at the first difference from the recording.
    pub is_validation: bool,
}

/// The request that a simulation ran out of memory on.
#[derive(Debug, Clone, Copy)]
pub struct OutOfMemory {
    /// Whether it is the one that the recorded run died of.
    pub is_fatal_request: bool,
    pub allocations_before: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Mismatch {
    pub allocations_before: u64,
    pub recorded: u64,
    pub replayed: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Outcome {
    pub out_of_memory: Option<OutOfMemory>,
    pub peak_reserved: u64,
    /// The peak use of the card, if the allocator was never refused. A larger card then changes nothing.
    pub unconstrained_peak: Option<u64>,
    /// Whether a request succeeded that the program had been refused and had done without.
    pub granted_caught: bool,
    /// Where reserved bytes first differed from the recording's.
    pub mismatch: Option<Mismatch>,
    /// How many sequences put a tensor elsewhere than the recording did.
    pub misplaced: u64,
}

#[derive(Default)]
pub struct Simulation {
    conditions: Conditions,
    allocator: Allocator,
    slots: Vec<Option<BlockId>>,
    non_torch: u64,
    graph_pools: u64,
    recorded_reserved: u64,
    allocations: u64,
    is_at_fatal_request: bool,
    most_of_card: u64,
    /// Identifies which tensor has which block. With the segments, that is all of the allocator's state.
    state: u64,
    address_hash: u64,
    outcome: Outcome,
}

impl Simulation {
    pub fn new(conditions: Conditions) -> Self {
        let allocator = Allocator::new(conditions.settings, conditions.tie_break, conditions.card);
        let mut simulation = Self { conditions, allocator, ..Self::default() };
        simulation.set_other_use(0, 0);
        simulation
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.outcome.out_of_memory.is_some()
            || (self.conditions.is_validation && self.outcome.mismatch.is_some())
    }

    pub fn finish(mut self) -> Outcome {
        self.note_peaks();
        let is_unconstrained = !self.allocator.was_refused && self.outcome.out_of_memory.is_none();
        Outcome { unconstrained_peak: is_unconstrained.then_some(self.most_of_card), ..self.outcome }
    }

    /// A sequence that starts from the same state always ends in the same state. So a repeat is deferred,
    /// and deferred sequences are dropped once they have led back to the allocator's real state.
    pub fn play(&mut self, batch: &Batch) {
        // The state and the address hash after each sequence, by the sequence and the state before it.
        let mut seen = FxHashMap::<(usize, u64), (u64, u64)>::default();
        let mut first_deferred = 0;
        let mut state = self.state;
        for (index, occurrence) in batch.occurrences.iter().enumerate() {
            let key = (occurrence.sequence, state);
            let (state_after, address_hash) = match seen.get(&key) {
                Some(&result) => result,
                None => {
                    self.run_deferred(batch, first_deferred..index);
                    let is_repeatable = self.run_sequence(batch, occurrence);
                    if self.has_ended() {
                        return;
                    }
                    if is_repeatable {
                        seen.insert(key, (self.state, self.address_hash));
                    } else {
                        seen.clear();
                    }
                    (self.state, self.address_hash)
                }
            };
            state = state_after;
            self.outcome.misplaced += u64::from(address_hash != occurrence.address_hash);
            if state == self.state {
                first_deferred = index + 1;
            }
        }
        self.run_deferred(batch, first_deferred..batch.occurrences.len());
    }

    fn run_deferred(&mut self, batch: &Batch, range: Range<usize>) {
        for occurrence in &batch.occurrences[range] {
            self.run_sequence(batch, occurrence);
        }
    }

    /// Returns whether it did nothing but make and free tensors inside the segments that there were.
    fn run_sequence(&mut self, batch: &Batch, occurrence: &Occurrence) -> bool {
        let changes = self.allocator.changes;
        let mut is_plain = true;
        self.allocations = occurrence.allocations_before;
        self.address_hash = 0;
        for op in &batch.sequences[occurrence.sequence][..] {
            if self.has_ended() {
                break;
            }
            match *op {
                Op::Allocate { slot, pool, size } => {
                    self.allocate(slot, pool, size);
                    self.compare();
                    self.allocations += 1;
                }
                Op::Free(slot) => self.free(slot),
                _ => {
                    is_plain = false;
                    self.apply_rare_op(op);
                }
            }
        }
        is_plain && changes == self.allocator.changes
    }

    #[cold]
    fn apply_rare_op(&mut self, op: &Op) {
        match *op {
            Op::Caught { pool, size } => {
                if let Some(id) = self.allocator.allocate(pool, size) {
                    self.allocator.free(id);
                    self.outcome.granted_caught = true;
                }
                self.compare();
            }
            Op::EmptyCache => self.allocator.empty_cache(),
            Op::NonTorch(bytes) => {
                // When it was taken is not known, so the cache may have been emptied for it.
                if self.allocator.reserved + self.graph_pools + bytes > self.conditions.card {
                    self.allocator.was_refused = true;
                    self.allocator.empty_cache();
                }
                self.set_other_use(bytes, self.graph_pools);
            }
            // PyTorch makes no room for another library, nor during a capture.
            Op::OtherRequest(bytes) => self.set_other_use(bytes, self.graph_pools),
            Op::GraphPools(bytes) => self.set_other_use(self.non_torch, bytes),
            Op::Reserved(bytes) => self.recorded_reserved = bytes,
            Op::Segment(address) if self.outcome.mismatch.is_none() => {
                self.allocator.recorded_address = Some(address)
            }
            Op::Fatal => self.is_at_fatal_request = true,
            Op::Resume(ref initial) => self.resume(initial),
            Op::Segment(_) | Op::Allocate { .. } | Op::Free(_) => {}
        }
    }

    #[inline]
    fn allocate(&mut self, slot: u32, pool: BlockPool, size: u64) {
        let Some(id) = self.allocator.allocate(pool, size) else { return self.run_out_of_memory() };
        hold(&mut self.slots, slot, id);
        let block = &self.allocator.blocks[id];
        self.address_hash =
            self.address_hash.wrapping_add(mix(slot, Addresses::as_recorded(block.base + block.offset)));
        self.state = self.state.wrapping_add(self.hash_of(slot, id));
    }

    #[inline]
    fn free(&mut self, slot: u32) {
        if let Some(id) = self.slots.get_mut(slot as usize).and_then(Option::take) {
            self.state = self.state.wrapping_sub(self.hash_of(slot, id));
            self.allocator.free(id);
        }
    }

    #[inline]
    fn hash_of(&self, slot: u32, id: BlockId) -> u64 {
        let block = &self.allocator.blocks[id];
        mix(slot, mix(slot, block.base + block.offset) ^ block.size)
    }

    #[inline]
    fn compare(&mut self) {
        let (recorded, replayed) = (self.recorded_reserved, self.allocator.reserved);
        self.allocator.recorded_address = None;
        if recorded != replayed && self.outcome.mismatch.is_none() {
            self.outcome.mismatch =
                Some(Mismatch { allocations_before: self.allocations, recorded, replayed });
        }
    }

    fn resume(&mut self, initial: &InitialCache) {
        let Conditions { has_recorded_settings, settings, .. } = self.conditions;
        let has_room = initial.reserved <= self.allocator.driver_limit.min(self.allocator.limit);
        if has_recorded_settings && has_room && settings.expandable == initial.is_expandable {
            for segment in &initial.segments {
                self.allocator.restore(segment, |slot, id| hold(&mut self.slots, slot, id));
            }
        } else {
            for request in &initial.requests {
                if let Op::Allocate { slot, pool, size } = *request {
                    self.allocate(slot, pool, size);
                }
            }
        }
        self.compare();
    }

    fn set_other_use(&mut self, non_torch: u64, graph_pools: u64) {
        self.note_peaks();
        let Conditions { card, fraction, .. } = self.conditions;
        let limit = fraction.map_or(u64::MAX, |fraction| memory_fraction::bytes(fraction, card));
        let reserved = self.allocator.reserved + graph_pools;
        if reserved + non_torch > card || reserved > limit {
            return self.run_out_of_memory();
        }
        self.non_torch = non_torch;
        self.graph_pools = graph_pools;
        self.allocator.driver_limit = card - non_torch - graph_pools;
        self.allocator.limit = limit - graph_pools;
    }

    fn note_peaks(&mut self) {
        let peak = std::mem::replace(&mut self.allocator.peak, self.allocator.reserved) + self.graph_pools;
        self.outcome.peak_reserved = self.outcome.peak_reserved.max(peak);
        self.most_of_card = self.most_of_card.max(peak + self.non_torch);
    }

    fn run_out_of_memory(&mut self) {
        let is_fatal_request = self.is_at_fatal_request;
        self.outcome.out_of_memory =
            Some(OutOfMemory { is_fatal_request, allocations_before: self.allocations });
    }
}

#[inline]
fn hold(slots: &mut Vec<Option<BlockId>>, slot: u32, id: BlockId) {
    if slots.len() <= slot as usize {
        slots.resize(slot as usize + 1, None);
    }
    slots[slot as usize] = Some(id);
}

pub fn play_all(simulations: &mut [Simulation], batch: &Batch) {
    parallel::map(simulations, |simulation| simulation.play(batch));
}
