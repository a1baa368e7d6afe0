//! Turns a process's events into what comes and goes on one device.

use rustc_hash::{FxHashMap, FxHashSet};
use vramwhy_format::Kind;

use crate::frameworks::is_torch_allocator;
use crate::model::{Ledger, Position, Visit, is_out_of_memory};
use crate::report::html::bands::Source;
use crate::trace::{Allocation, Event, Frame, Tensor};

/// The sums just after an event.
#[derive(Debug, Default, Clone, Copy)]
pub struct Level {
    /// How many events of this device came before.
    pub clock: u64,
    pub time: u64,
    pub in_use: u64,
    /// All that the process has from the driver.
    pub reserved: u64,
    /// Contexts and other processes, as last measured.
    pub outside: u64,
    pub steps: u64,
    /// Whether events are missing just before it.
    pub follows_gap: bool,
}

pub trait Tally {
    fn clear(&mut self);
    /// `bytes` is negative for a free. Only a tensor has a `serial`.
    fn count(&mut self, source: Source, serial: Option<u64>, bytes: i64);
    fn settle(&mut self, level: Level, position: Position);
}

pub struct Flow<T> {
    pub tally: T,
    device: u32,
    sees_tensors: bool,
    /// The first serial of each turn of a loop. With none, a step is a call to `backward()`.
    turns: Vec<u64>,
    level: Level,
    /// The driver's side of the ledger, after the event. A visit has it only before.
    driver: Ledger,
    /// What the program has from the driver besides PyTorch's cache, by id.
    counted: FxHashMap<u64, (Source, u64)>,
    /// Memory on its way into the cache, which is not in use unless a tensor comes and it is still here.
    unclaimed: FxHashMap<u64, (Source, u64)>,
}

impl<T: Tally> Flow<T> {
    pub fn new(device: u32, sees_tensors: bool, turns: Vec<u64>, tally: T) -> Self {
        let (level, driver, counted, unclaimed) = Default::default();
        Self { tally, device, sees_tensors, turns, level, driver, counted, unclaimed }
    }

    fn count(&mut self, source: Source, serial: Option<u64>, bytes: i64) {
        self.level.in_use = self.level.in_use.saturating_add_signed(bytes);
        self.tally.count(source, serial, bytes);
    }

    fn count_tensor(&mut self, tensor: &Tensor, sign: i64) {
        self.count(Source::of_tensor(tensor.stack), Some(tensor.serial), sign * tensor.size as i64);
    }

    fn take(&mut self, id: u64, (source, bytes): (Source, u64)) {
        self.counted.insert(id, (source, bytes));
        self.count(source, None, bytes as i64);
    }

    fn forget(&mut self, id: u64) {
        self.unclaimed.remove(&id);
        if let Some((source, bytes)) = self.counted.remove(&id) {
            self.count(source, None, -(bytes as i64));
        }
    }

    fn is_here(&self, allocation: &Allocation) -> bool {
        allocation.device == Some(self.device) && allocation.kind.is_on_card()
    }

    fn explained(&self) -> u64 {
        self.driver.usage(self.device).map_or(0, |usage| usage.explained())
    }

    fn settle(&mut self, visit: &Visit<'_>) {
        let follows_gap = visit.event.is_none() && self.level.clock > 0;
        self.level.time = self.level.time.max(visit.time);
        self.tally.settle(Level { follows_gap, ..self.level }, visit.position);
        self.level.clock += 1;
    }

    fn resume(&mut self, ledger: &Ledger) {
        self.tally.clear();
        (self.level.in_use, self.counted, self.unclaimed) = Default::default();
        self.driver = ledger.clone();
        self.driver.tensors = FxHashMap::default();
        self.level.reserved = self.explained();
        let cached = ledger.segments.keys().filter_map(|id| ledger.backing(ledger.allocations.get(id)?));
        let cached: FxHashSet<u64> = cached.map(|memory| memory.id).collect();
        for allocation in ledger.allocations.values().filter(|it| !cached.contains(&it.id)) {
            if self.is_here(allocation) {
                self.take(allocation.id, (Source::of_driver(&allocation.origin), allocation.size));
            }
        }
        let device = self.device;
        ledger.tensors.values().filter(|it| it.device == device).for_each(|it| self.count_tensor(it, 1));
    }

    /// Returns whether the event changed anything on this device.
    fn follow_driver(&mut self, event: &Event, visit: &Visit<'_>) -> bool {
        let before = (self.level.in_use, self.level.reserved);
        self.driver.apply(event);
        self.level.reserved = self.explained();
        match event {
            Event::Allocation(allocation) if self.is_here(allocation) => {
                self.forget(allocation.id);
                let block = (Source::of_driver(&allocation.origin), allocation.size);
                let is_for_cache = self.sees_tensors
                    && allocation.kind != Kind::Pooled
                    && is_torch_allocator(visit.stacks, allocation.origin.native);
                match is_for_cache {
                    true => drop(self.unclaimed.insert(allocation.id, block)),
                    false => self.take(allocation.id, block),
                }
            }
            Event::Free { id } => self.forget(*id),
            Event::Segment(segment) => {
                let claimed = self.driver.allocations.get(&segment.id).and_then(|it| self.driver.backing(it));
                claimed.map(|memory| memory.id).into_iter().for_each(|id| self.forget(id));
            }
            _ => {}
        }
        before != (self.level.in_use, self.level.reserved)
    }

    pub fn visit(&mut self, visit: &Visit<'_>) {
        let Some(event) = visit.event else {
            self.resume(visit.ledger);
            return self.settle(visit);
        };
        let device = self.device;
        match event {
            Event::Tensor(tensor) if tensor.device == device => {
                std::mem::take(&mut self.unclaimed).into_iter().for_each(|(id, block)| self.take(id, block));
                self.count_tensor(tensor, 1);
                self.level.steps += u64::from(self.turns.binary_search(&tensor.serial).is_ok());
            }
            Event::TensorFree { serial } => match visit.ledger.tensors.get(serial) {
                Some(tensor) if tensor.device == device => self.count_tensor(tensor, -1),
                _ => return,
            },
            Event::Allocation(_) | Event::Free { .. } | Event::Segment(_) | Event::MemPoolReserve(_) => {
                if !self.follow_driver(event, visit) {
                    return;
                }
            }
            Event::Reading(reading) if reading.device == device => {
                let outside = reading.total.saturating_sub(reading.free).saturating_sub(self.level.reserved);
                if outside == std::mem::replace(&mut self.level.outside, outside) {
                    return;
                }
            }
            Event::Failure(failure) if failure.device == Some(device) && is_out_of_memory(failure) => {}
            // Activation checkpointing calls backward from inside backward.
            Event::Backward { stack } if self.turns.is_empty() => {
                let is_nested = visit.stacks.frames(*stack).any(|frame| *frame == Frame::Backward);
                self.level.steps += u64::from(!is_nested);
                return;
            }
            _ => return,
        }
        self.settle(visit);
    }
}
