//! Turns a process's events into what comes and goes on one device.

use rustc_hash::FxHashMap;

use crate::model::{Change, Interpreter, Ledger, Position, Process, is_out_of_memory};
use crate::report::html::bands::Source;
use crate::trace::{Allocation, Stacks, Tensor};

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

pub trait Pass {
    fn clear(&mut self);
    /// `bytes` is negative for a free. Only a tensor has a `serial`.
    fn count(&mut self, source: Source, serial: Option<u64>, bytes: i64);
    fn settle(&mut self, level: Level, position: Position);
}

pub struct Tracker<'a, T> {
    pub pass: T,
    stacks: &'a Stacks,
    device: u32,
    sees_tensors: bool,
    /// The first serial of each iteration of a loop. With none, a step is a call to `backward()`.
    iterations: &'a [u64],
    level: Level,
    /// What the program has from the driver besides its pools, by id.
    counted: FxHashMap<u64, (Source, u64)>,
    /// Memory on its way into a pool, which is not in use unless a tensor comes and it is still here.
    unclaimed: FxHashMap<u64, (Source, u64)>,
}

impl<'a, T: Pass> Tracker<'a, T> {
    pub fn new(process: &'a Process, device: u32, iterations: &'a [u64], pass: T) -> Self {
        Self {
            pass,
            stacks: &process.stacks,
            device,
            sees_tensors: process.devices[&device].has_tensors(),
            iterations,
            level: Level::default(),
            counted: FxHashMap::default(),
            unclaimed: FxHashMap::default(),
        }
    }

    fn count(&mut self, source: Source, serial: Option<u64>, bytes: i64) {
        self.level.in_use = self.level.in_use.saturating_add_signed(bytes);
        self.pass.count(source, serial, bytes);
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

    fn resume(&mut self, ledger: &Ledger) {
        let device = self.device;
        self.pass.clear();
        self.counted.clear();
        self.unclaimed.clear();
        self.level.in_use = 0;
        self.level.reserved = ledger.explained(device);
        let allocations = ledger.outside_pools().filter(|it| it.card() == Some(device));
        allocations.for_each(|it| self.take(it.id, block_of(it)));
        ledger.tensors_on(device).for_each(|tensor| self.count_tensor(tensor, 1));
    }

    /// Returns whether anything has changed on this device.
    fn follow_driver(&mut self, change: &Change, ledger: &Ledger) -> bool {
        let before = (self.level.in_use, self.level.reserved);
        self.level.reserved = ledger.explained(self.device);
        match change {
            Change::Alloc { allocation, .. } if allocation.card() == Some(self.device) => {
                self.forget(allocation.id);
                if self.sees_tensors && allocation.is_for_pool() {
                    self.unclaimed.insert(allocation.id, block_of(allocation));
                } else {
                    self.take(allocation.id, block_of(allocation));
                }
            }
            Change::Free { allocation, .. } => self.forget(allocation.id),
            Change::Segment(segment) => self.forget(segment.memory),
            _ => {}
        }
        before != (self.level.in_use, self.level.reserved)
    }

    #[inline]
    pub fn follow(&mut self, change: &Change, now: &Interpreter) {
        match change {
            Change::Resume { .. } => self.resume(&now.ledger),
            Change::TensorAlloc(tensor) if tensor.device == self.device => {
                std::mem::take(&mut self.unclaimed).into_iter().for_each(|(id, block)| self.take(id, block));
                self.count_tensor(tensor, 1);
                self.level.steps += u64::from(self.iterations.binary_search(&tensor.serial).is_ok());
            }
            Change::TensorFree(tensor) if tensor.device == self.device => self.count_tensor(tensor, -1),
            Change::Alloc { .. } | Change::Free { .. } | Change::Segment(_) | Change::MemPoolReserve => {
                if !self.follow_driver(change, &now.ledger) {
                    return;
                }
            }
            &Change::Reading { reading, outside }
                if reading.device == self.device && outside != self.level.outside =>
            {
                self.level.outside = outside;
            }
            Change::Failure(failure) if failure.device == Some(self.device) && is_out_of_memory(failure) => {}
            // Activation checkpointing calls backward from inside backward.
            &Change::Backward(stack) if self.iterations.is_empty() => {
                self.level.steps += u64::from(!self.stacks.is_in_backward(stack));
                return;
            }
            _ => return,
        }
        let follows_gap = matches!(change, Change::Resume { .. }) && self.level.clock > 0;
        self.level.time = self.level.time.max(now.time);
        self.pass.settle(Level { follows_gap, ..self.level }, now.position);
        self.level.clock += 1;
    }
}

fn block_of(allocation: &Allocation) -> (Source, u64) {
    (Source::of_driver(&allocation.origin), allocation.size)
}
