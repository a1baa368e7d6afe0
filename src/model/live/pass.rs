//! The decoding of one chunk, which can go on whenever more of it has been written.

use std::collections::BTreeMap;

use vramwhy_format::Kind;

use super::trend::{Coverage, Trend};
use crate::model::libraries::is_torch_allocator;
use crate::model::process::Outside;
use crate::model::{Ledger, Moment, Process};
use crate::trace::{Chunk, Decoder, Event};

#[derive(Default)]
pub struct Trends {
    in_use: Trend,
    from_driver: Trend,
    has_tensors: bool,
}

impl Trends {
    /// The same choice as for a device's peak in the report.
    pub fn telling(&mut self) -> &mut Trend {
        if self.has_tensors { &mut self.in_use } else { &mut self.from_driver }
    }
}

/// What the passes over a process's chunks add up to, in whatever order they are made.
#[derive(Default)]
pub struct Gathered {
    pub trends: BTreeMap<u32, Trends>,
    pub coverage: Coverage,
    pub exit_status: Option<u32>,
    /// What was live when Python began to shut down, which then frees nearly all of it.
    pub at_shutdown: Option<Ledger>,
}

#[derive(Default)]
pub struct Pass {
    pub index: u32,
    pub ledger: Ledger,
    pub is_damaged: bool,
    /// An older chunk must not overwrite what a later one has said of the process.
    is_past: bool,
    decoder: Decoder,
    start: u64,
    /// The last sample of the bytes in use on each device.
    levels: BTreeMap<u32, u64>,
}

impl Pass {
    pub fn over(chunk: &Chunk, is_past: bool, process: &mut Process, gathered: &mut Gathered) -> Self {
        let mut pass = Self { index: chunk.header.index, is_past, ..Self::default() };
        let mut input = chunk.ledger();
        while let Some(event) = pass.decoder.next(&mut input, &mut process.stacks) {
            pass.ledger.apply(&event);
            pass.note(event, process, gathered);
        }
        (pass.is_damaged, pass.start) = (!input.is_empty(), pass.time());
        for &ordinal in process.devices.keys() {
            pass.sample(ordinal, true, true, gathered);
        }
        pass.go_on(chunk.events(), process, gathered);
        pass
    }

    pub fn time(&self) -> u64 {
        self.decoder.time
    }

    pub fn go_on(&mut self, mut input: &[u8], process: &mut Process, gathered: &mut Gathered) {
        if self.is_damaged {
            return;
        }
        while let Some(event) = self.decoder.next(&mut input, &mut process.stacks) {
            self.ledger.apply(&event);
            match &event {
                Event::Tensor(tensor) => self.sample(tensor.device, true, false, gathered),
                Event::Allocation(allocation) if allocation.kind.is_on_card() => {
                    // Memory on its way into the cache is not in use until its tensor appears.
                    let is_use = allocation.kind == Kind::Pooled
                        || !is_torch_allocator(&process.stacks, allocation.origin.native);
                    allocation.device.into_iter().for_each(|on| self.sample(on, is_use, true, gathered));
                }
                Event::TensorFree { .. } => self.sample_fall(false, gathered),
                Event::Free { .. } => self.sample_fall(true, gathered),
                _ => {}
            }
            self.note(event, process, gathered);
        }
        self.is_damaged = !input.is_empty();
        gathered.coverage.set(self.index, self.start, self.time());
    }

    fn sample(&mut self, ordinal: u32, of_use: bool, of_driver: bool, gathered: &mut Gathered) {
        let (in_use, driver, tensors) =
            self.ledger.usage(ordinal).map_or((0, 0, 0), |it| (it.in_use(), it.driver, it.tensors));
        let (trends, level) =
            (gathered.trends.entry(ordinal).or_default(), self.levels.entry(ordinal).or_default());
        trends.has_tensors |= tensors > 0;
        if of_use {
            *level = in_use;
            trends.in_use.add(self.decoder.time, in_use);
        }
        if of_driver {
            trends.from_driver.add(self.decoder.time, driver);
        }
    }

    /// A free names no device. Nor may it raise the level: memory that has left the cache looks
    /// used until it is released.
    fn sample_fall(&mut self, of_driver: bool, gathered: &mut Gathered) {
        for (&ordinal, level) in &mut self.levels {
            let Some(usage) = self.ledger.usage(ordinal) else { continue };
            let trends = gathered.trends.entry(ordinal).or_default();
            if usage.in_use() < *level {
                *level = usage.in_use();
                trends.in_use.add(self.decoder.time, *level);
            }
            if of_driver {
                trends.from_driver.add(self.decoder.time, usage.driver);
            }
        }
    }

    fn note(&self, event: Event, process: &mut Process, gathered: &mut Gathered) {
        match event {
            // A ledger does not restate readings, so the latest may lie in any chunk.
            Event::Reading(reading) => {
                let explained = self.ledger.usage(reading.device).map_or(0, |usage| usage.explained());
                let outside = reading.total.saturating_sub(reading.free).saturating_sub(explained);
                let device = process.devices.entry(reading.device).or_default();
                if device.reading.is_none_or(|known| known.time <= self.time()) {
                    device.reading = Some(Outside { outside, time: self.time() });
                    device.measured_total = Some(reading.total);
                }
            }
            Event::PythonShutdown(exception) => {
                (process.python_shut_down, process.exception) = (true, exception);
                gathered.at_shutdown = Some(self.ledger.clone());
            }
            Event::Segment(_) => {
                for (&ordinal, device) in &mut process.devices {
                    let segments = self.ledger.usage(ordinal).map_or(0, |usage| usage.segments);
                    device.segments_peak = device.segments_peak.max(segments);
                }
            }
            _ if self.is_past => {}
            Event::Failure(failure) => {
                let for_torch = is_torch_allocator(&process.stacks, failure.origin.native);
                process.failures.add(failure, Moment::default(), for_torch);
            }
            Event::Allocation(allocation) => {
                if let Some(ordinal) = allocation.device {
                    process.devices.entry(ordinal).or_default();
                }
            }
            Event::Device { ordinal, card } => process.devices.entry(ordinal).or_default().card = Some(card),
            Event::Process(identity) => process.identity = *identity,
            Event::Setting { name, value } => drop(process.settings.insert(name, value)),
            Event::Fact { key, value } => drop(process.facts.insert(key, value)),
            Event::Exit { status } => (gathered.exit_status, process.recorded_exit) = (Some(status), true),
            Event::Stopped { reason } => process.stopped = Some(reason),
            _ => {}
        }
    }
}
