//! Keeps ops in bounded memory, and plays them to simulations.
//!
//! Ops are cut into sequences at places chosen by their content, so that each iteration of a loop is made
//! of the same sequences. Those are kept once, and a simulation can skip what it has been through already.

use std::ops::ControlFlow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::op::{Batch, Occurrence, Op, mix};
use super::simulation::{Simulation, play_all};
use crate::allocator::BlockPool;

/// 64 MiB of ops. If a workload has more distinct ones, the rest is read again whenever it is needed.
const OPS_KEPT: usize = 4 << 20;
const OPS_IN_LATER_BATCHES: usize = 1 << 20;
const SHORTEST_SEQUENCE: usize = 128;
const LONGEST_SEQUENCE: usize = 4096;
/// A sequence ends where the rolling hash begins with this many zero bits.
const CUT_BITS: u32 = 9;

#[derive(Default)]
pub struct OpWriter<'a> {
    simulations: &'a mut [Simulation],
    batch: Batch,
    known: FxHashMap<Arc<[Op]>, usize>,
    held: usize,
    most_held: usize,
    first_batch: Option<Batch>,
    /// How many sequences the simulations have been through already.
    to_skip: usize,
    is_wanted: bool,
    sequence: Vec<Op>,
    /// A hash of the latest 64 ops.
    recent: u64,
    allocations: u64,
    allocations_before: u64,
    address_hash: u64,
}

impl<'a> OpWriter<'a> {
    /// `first_batch` has been played to the simulations, if it is given.
    pub fn new(simulations: &'a mut [Simulation], first_batch: Option<Batch>) -> Self {
        let most_held = if first_batch.is_some() { OPS_IN_LATER_BATCHES } else { OPS_KEPT };
        let to_skip = first_batch.as_ref().map_or(0, |batch| batch.occurrences.len());
        Self { simulations, most_held, to_skip, first_batch, is_wanted: true, ..Self::default() }
    }

    #[inline]
    pub fn push_allocation(&mut self, slot: u32, pool: BlockPool, size: u64, address: u64) {
        self.allocations += 1;
        self.address_hash = self.address_hash.wrapping_add(mix(slot, address));
        self.push(Op::Allocate { slot, pool, size });
    }

    #[inline]
    pub fn push(&mut self, op: Op) {
        self.recent = (self.recent << 1).wrapping_add(match op {
            Op::Allocate { slot, size, .. } => mix(slot, size),
            Op::Free(slot) => mix(slot, 0),
            _ => 0,
        });
        self.sequence.push(op);
        let length = self.sequence.len();
        if length >= LONGEST_SEQUENCE
            || (length >= SHORTEST_SEQUENCE && self.recent.leading_zeros() >= CUT_BITS)
        {
            self.end_sequence();
        }
    }

    /// Breaks once every simulation has ended.
    #[inline]
    pub fn flow(&self) -> ControlFlow<()> {
        if self.is_wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn end_sequence(&mut self) {
        let allocations_before = std::mem::replace(&mut self.allocations_before, self.allocations);
        let address_hash = std::mem::take(&mut self.address_hash);
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return self.sequence.clear();
        }
        let sequence = match self.known.get(&self.sequence[..]) {
            Some(&index) => index,
            None => {
                let ops: Arc<[Op]> = self.sequence[..].into();
                self.held += ops.len();
                self.known.insert(ops.clone(), self.batch.sequences.len());
                self.batch.sequences.push(ops);
                self.batch.sequences.len() - 1
            }
        };
        self.sequence.clear();
        self.batch.occurrences.push(Occurrence { sequence, allocations_before, address_hash });
        self.held += size_of::<Occurrence>().div_ceil(size_of::<Op>());
        if self.held >= self.most_held {
            play_all(self.simulations, &self.batch);
            self.first_batch.get_or_insert(std::mem::take(&mut self.batch));
            self.known.clear();
            self.held = 0;
            self.most_held = self.most_held.min(OPS_IN_LATER_BATCHES);
            self.is_wanted = !self.simulations.iter().all(Simulation::has_ended);
        }
    }

    /// Returns the first batch, and whether that is the whole workload.
    pub fn finish(mut self) -> (Batch, bool) {
        self.end_sequence();
        play_all(self.simulations, &self.batch);
        self.first_batch.map_or((self.batch, true), |first| (first, false))
    }
}

#[cfg(test)]
mod tests {
    use super::super::simulation::Conditions;
    use super::*;
    use crate::allocator::{Allocator, Settings, TieBreak, round_size};
    use crate::units::MIB;

    /// A loop that replaces tensors in 40 slots, and whose sizes change twice.
    fn requests() -> impl Iterator<Item = (u32, u64)> {
        let turn = |phase: u64| {
            (0..300).map(move |line| ((line * 7 % 40), round_size(mix(line, phase) % (phase * 9 * MIB))))
        };
        let phases = [(1, 200), (2, 3), (3, 100)];
        phases.into_iter().flat_map(move |(phase, turns)| (0..turns).flat_map(move |_| turn(phase)))
    }

    #[test]
    fn skipping_sequences_and_playing_in_batches_change_nothing() {
        for (card, expandable) in [(4096, false), (4096, true), (900, false), (500, false)] {
            let card = card * MIB;
            let settings = Settings { expandable, ..Settings::default() };
            let mut allocator = Allocator::new(settings, TieBreak::RisingAddresses, card);
            let mut slots = [None; 40];
            let fails_at = requests().position(|(slot, size)| {
                slots[slot as usize].inspect(|&id| allocator.free(id));
                slots[slot as usize] = allocator.allocate(BlockPool::serving(0, size), size);
                slots[slot as usize].is_none()
            });
            assert_eq!(fails_at.is_some(), card == 500 * MIB);

            let mut first_batch = None;
            for most_held in [OPS_KEPT, 2000, 2000] {
                let conditions = Conditions {
                    settings,
                    card,
                    fraction: None,
                    tie_break: TieBreak::RisingAddresses,
                    has_recorded_settings: true,
                    is_validation: false,
                };
                let mut simulations = [Simulation::new(conditions)];
                first_batch.iter().for_each(|batch: &Batch| play_all(&mut simulations, batch));
                let mut writer = OpWriter { most_held, ..OpWriter::new(&mut simulations, first_batch) };
                for (slot, size) in requests() {
                    writer.push(Op::Free(slot));
                    writer.push_allocation(slot, BlockPool::serving(0, size), size, 0);
                }
                let (batch, is_whole) = writer.finish();
                assert_eq!(is_whole, most_held == OPS_KEPT);
                assert!(!is_whole || batch.sequences.len() * 4 < batch.occurrences.len());
                first_batch = (!is_whole).then_some(batch);
                let [outcome] = simulations.map(Simulation::finish);
                assert_eq!(outcome.out_of_memory.map(|it| it.allocations_before as usize), fails_at);
                assert_eq!(outcome.peak_reserved, allocator.peak);
            }
        }
    }
}
