//! The decoding of one chunk, which can go on whenever more of it has been written.

use crate::frameworks::is_torch_allocator;
use crate::model::levels::{Levels, Trends};
use crate::model::process::Outside;
use crate::model::trend::Coverage;
use crate::model::{Ledger, Moment, Process};
use crate::trace::{Chunk, Decoder, Event};

/// What the passes over a process's chunks add up to, in whatever order they are made.
#[derive(Default)]
pub struct Gathered {
    pub trends: Trends,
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
    levels: Levels,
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
        pass.levels = Levels::opening(&pass.ledger, pass.start, &mut gathered.trends);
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
            self.levels.follow(
                &event,
                &self.ledger,
                &process.stacks,
                self.decoder.time,
                &mut gathered.trends,
            );
            self.note(event, process, gathered);
        }
        self.is_damaged = !input.is_empty();
        gathered.coverage.set(self.index, self.start, self.time());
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
