//! What each device had in use over time, sampled at every change.

use std::collections::{BTreeMap, BTreeSet};

use super::by_device::ByDevice;
use super::interpreter::{Change, Interpreter};
use super::time_series::{TimeSeries, TimeSeriesBuilder};

#[derive(Default)]
struct DeviceSeries {
    in_use: TimeSeriesBuilder,
    from_driver: TimeSeriesBuilder,
    has_tensors: bool,
    /// The last sample of `in_use`.
    level: u64,
}

/// Chunks may come in any order.
#[derive(Default)]
pub struct UsageSeries {
    devices: ByDevice<DeviceSeries>,
    /// The first and the last time that was read of each chunk.
    chunks: BTreeMap<u32, (u64, u64)>,
    lacking_their_end: BTreeSet<u32>,
}

impl UsageSeries {
    pub fn begin_chunk(&mut self, now: &Interpreter) {
        self.chunks.insert(now.position.chunk, (now.time, now.time));
        now.ledger.ordinals().for_each(|ordinal| self.sample(ordinal, now, true, true));
    }

    /// For going on with a chunk after others have been read.
    pub fn return_to(&mut self, now: &Interpreter) {
        for ordinal in now.ledger.ordinals() {
            self.devices.entry(ordinal).level = now.ledger.usage(ordinal).in_use();
        }
    }

    /// A chunk that is still growing ends again each time.
    pub fn end_chunk(&mut self, now: &Interpreter, is_complete: bool) {
        self.chunks.entry(now.position.chunk).or_default().1 = now.time;
        if !is_complete {
            self.lacking_their_end.insert(now.position.chunk);
        }
    }

    #[inline(always)]
    pub fn follow(&mut self, change: &Change, now: &Interpreter) {
        match change {
            Change::TensorAlloc(tensor) => self.sample(tensor.device, now, true, false),
            Change::TensorFree(tensor) => self.sample_fall(tensor.device, now, false),
            Change::Alloc { allocation, .. } => {
                if let Some(ordinal) = allocation.card() {
                    self.sample(ordinal, now, !allocation.is_for_pool(), true);
                }
            }
            Change::Free { .. } => {
                now.ledger.ordinals().for_each(|ordinal| self.sample_fall(ordinal, now, true))
            }
            _ => {}
        }
    }

    #[inline]
    fn sample(&mut self, ordinal: u32, now: &Interpreter, of_use: bool, of_driver: bool) {
        let usage = now.ledger.usage(ordinal);
        let device = self.devices.entry(ordinal);
        device.has_tensors |= usage.tensors > 0;
        if of_use {
            device.level = usage.in_use();
            device.in_use.add(now.time, device.level);
        }
        if of_driver {
            device.from_driver.add(now.time, usage.driver);
        }
    }

    /// A free must not raise the level, though memory that has left a pool looks used until it is released.
    #[inline]
    fn sample_fall(&mut self, ordinal: u32, now: &Interpreter, of_driver: bool) {
        let has_fallen = now.ledger.usage(ordinal).in_use() < self.devices.entry(ordinal).level;
        self.sample(ordinal, now, has_fallen, of_driver);
    }

    /// Of the same bytes as the device's peak in the report, drawn out to the time `until`.
    pub fn of(&mut self, ordinal: u32, until: u64) -> TimeSeries {
        let stretches = self.stretches(until);
        let device = self.devices.entry(ordinal);
        let series = if device.has_tensors { &mut device.in_use } else { &mut device.from_driver };
        series.build(&stretches)
    }

    /// The stretches of time whose every event has been read.
    fn stretches(&self, until: u64) -> Vec<(u64, u64)> {
        let mut stretches = Vec::<(u64, u64)>::new();
        let mut next = None;
        for (&index, &(start, end)) in &self.chunks {
            match stretches.last_mut() {
                Some(last) if next == Some(index) => last.1 = end,
                _ => stretches.push((start, end)),
            }
            next = if self.lacking_their_end.contains(&index) { None } else { index.checked_add(1) };
        }
        if let Some(last) = stretches.last_mut() {
            last.1 = last.1.max(until);
        }
        stretches
    }
}
