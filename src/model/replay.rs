//! Reads a process's chunks in order, in memory that grows with what is live and not with time.

use anyhow::{Result, bail};
use vramwhy_format::{Header, VERSION};

use super::levels::{Levels, Trends};
use super::process::{Outside, Position, Sums};
use super::trend::Coverage;
use super::{Device, Ending, Ledger, Moment, Process, is_out_of_memory};
use crate::frameworks::{is_in_use_at_once, is_torch_allocator};
use crate::progress::Progress;
use crate::trace::{Chunk, ChunkError, Decoder, Event, Series, Tensor};

/// Past this many frames, the stacks of earlier chunks are forgotten. Each chunk defines its own.
const MOST_FRAMES: usize = 200_000;

struct Replay {
    process: Process,
    ledger: Ledger,
    levels: Levels,
    trends: Trends,
    coverage: Coverage,
    position: Position,
    time: u64,
    /// Whether the events are a chunk's opening ledger, which restates and does not happen.
    is_restating: bool,
    last_allocation: u64,
    /// The time that the user asked about, until it is reached.
    wanted_time: Option<u64>,
}

impl Process {
    /// `Ok(Err(_))` says in words why nothing of this process could be read.
    pub fn read(
        series: Series,
        wanted_time: Option<u64>,
        progress: &Progress,
    ) -> Result<Result<Self, Vec<String>>> {
        let mut replay = Replay {
            process: Self::new(series),
            ledger: Ledger::default(),
            levels: Levels::default(),
            trends: Trends::default(),
            coverage: Coverage::default(),
            position: Position::default(),
            time: 0,
            is_restating: false,
            last_allocation: 0,
            wanted_time,
        };
        // The index of the chunk that would follow on without a gap, if the last one was whole.
        let mut expected = Some(0);
        let (mut any_read, mut newer) = (false, None);
        for (index, name) in replay.process.chunks.clone().iter().enumerate() {
            progress.advance();
            match Chunk::read(&replay.process.folder, name) {
                Ok(chunk) => {
                    let is_whole = replay.chunk(index, &chunk, expected == Some(chunk.header.index));
                    expected = is_whole.then(|| chunk.header.index.wrapping_add(1));
                    any_read = true;
                }
                Err(ChunkError::Absent) => {}
                Err(ChunkError::Unreadable(why)) => replay.process.losses.push(why),
                // A process writes one format, so beside a chunk that can be read this is damage.
                Err(ChunkError::Newer(version)) => {
                    newer = Some((name.to_string(), version));
                    let path = replay.process.folder.join(name.to_string());
                    replay.process.losses.push(format!("{} is damaged", path.display()));
                }
            }
        }
        match newer {
            _ if any_read => {}
            Some((name, version)) => bail!(
                "{name} is in recording format {version}, and this vramwhy reads up to format {VERSION}. \
                 Upgrade vramwhy to read it."
            ),
            None => return Ok(Err(replay.process.losses)),
        }
        (replay.process.duration, replay.process.last_position) = (replay.time, replay.position);
        if !replay.process.python_shut_down {
            replay.mark_end();
        }
        if replay.wanted_time.is_some() {
            replay.mark(|device, moment| device.at_time = Some(moment));
        }
        let stretches = replay.coverage.stretches(replay.time);
        for (&ordinal, device) in &mut replay.process.devices {
            device.trend = replay.trends.course(ordinal, &stretches);
        }
        Ok(Ok(replay.process))
    }
}

impl Replay {
    /// Returns whether all of the chunk's events were there.
    fn chunk(&mut self, index: usize, chunk: &Chunk, follows_on: bool) -> bool {
        let (previous_time, mut decoder) = (self.time, Decoder::default());
        let before = self.position;
        self.ledger = Ledger::default();
        if self.process.stacks.frame_count() > MOST_FRAMES {
            self.process.stacks.retain(|visit| self.process.failures.visit_stacks(visit));
        }
        self.position = Position { chunk: index, events: 0 };
        self.is_restating = true;
        let ledger_is_sound = self.events(chunk.ledger(), &mut decoder);
        if self.wanted_time.is_some_and(|wanted| wanted < decoder.time) {
            self.wanted_time = None;
            self.mark(|device, moment| {
                device.at_time = Some(Moment { position: before, time: previous_time, ..moment })
            });
        }
        self.time = decoder.time;
        self.is_restating = false;
        self.process.chunk_times.push((index, self.time));
        if !follows_on {
            self.process.gaps.push((previous_time, self.time));
            self.process.devices.values_mut().for_each(|device| device.lulls.clear());
            for ordinal in self.process.devices.keys().copied().collect::<Vec<_>>() {
                self.offer_peaks(ordinal, true, true);
            }
        }
        let start = self.time;
        self.levels = Levels::opening(&self.ledger, start, &mut self.trends);
        let events_are_sound = self.events(chunk.events(), &mut decoder);
        self.coverage.set(chunk.header.index, start, self.time);

        let process = &mut self.process;
        let loss = chunk.loss.or((!ledger_is_sound || !events_are_sound).then_some("is damaged"));
        let path = || process.folder.join(process.chunks[index].to_string());
        process.losses.extend(loss.map(|loss| format!("{} {loss}", path().display())));
        process.unreached_spool.clone_from(&chunk.unreached_spool);
        let is_whole = loss.is_none() && chunk.is_whole();
        process.lacks_tail = !is_whole || chunk.header.flags & Header::SEALED != 0;
        if !is_whole {
            self.coverage.break_after(chunk.header.index);
        }
        is_whole
    }

    /// Returns whether all of `input` could be decoded.
    fn events(&mut self, mut input: &[u8], decoder: &mut Decoder) -> bool {
        while let Some(event) = decoder.next(&mut input, &mut self.process.stacks) {
            if !self.is_restating {
                if self.wanted_time.is_some_and(|wanted| wanted < decoder.time) {
                    self.wanted_time = None;
                    self.mark(|device, moment| device.at_time = Some(moment));
                }
                self.time = decoder.time;
            }
            self.ledger.apply(&event);
            self.position.events += 1;
            if !self.is_restating {
                self.levels.follow(&event, &self.ledger, &self.process.stacks, self.time, &mut self.trends);
            }
            match event {
                Event::Tensor(tensor) => self.note_tensor(&tensor),
                Event::TensorFree { .. } => {}
                other => self.note(other),
            }
        }
        input.is_empty()
    }

    #[inline]
    fn device(&mut self, ordinal: u32) -> &mut Device {
        self.process.devices.entry(ordinal).or_default()
    }

    fn mark(&mut self, mut set: impl FnMut(&mut Device, Moment)) {
        for device in self.process.devices.values_mut() {
            set(device, Moment { position: self.position, time: self.time, reading: device.reading });
        }
    }

    fn mark_end(&mut self) {
        self.mark(|device, moment| device.end = moment);
        for (&ordinal, device) in &mut self.process.devices {
            let sums = self.ledger.usage(ordinal).map(|it| Sums {
                driver: it.driver,
                tensors: it.tensors,
                segments: it.segments,
            });
            device.at_end = sums.unwrap_or_default();
        }
    }

    #[inline]
    fn offer_peaks(&mut self, ordinal: u32, of_use: bool, of_driver: bool) {
        let Some(usage) = self.ledger.usage(ordinal).filter(|_| !self.is_restating) else { return };
        let Some(device) = self.process.devices.get_mut(&ordinal) else { return };
        let moment = Moment { position: self.position, time: self.time, reading: device.reading };
        device.tensor_peak = device.tensor_peak.max(usage.tensors);
        device.driver_peak = device.driver_peak.max(usage.driver);
        device.segments_peak = device.segments_peak.max(usage.segments);
        if of_use {
            device.most_in_use.offer(usage.in_use(), moment);
        }
        if of_driver {
            device.most_from_driver.offer(usage.driver, moment);
        }
    }

    #[inline]
    fn note_tensor(&mut self, tensor: &Tensor) {
        let (ordinal, happens) = (tensor.device, !self.is_restating);
        self.device(ordinal).tensor_allocations += u64::from(happens);
        self.offer_peaks(ordinal, true, false);
        if happens {
            self.process.failures.note_success(true, tensor.thread, tensor.stack, tensor.size);
        }
    }

    #[inline(never)]
    fn note(&mut self, event: Event) {
        let happens = !self.is_restating;
        if happens
            && matches!(
                event,
                Event::Allocation(_) | Event::Free { .. } | Event::MemPoolReserve(_) | Event::Reading(_)
            )
        {
            for (&ordinal, device) in &mut self.process.devices {
                device.note_explained(
                    self.ledger.usage(ordinal).map_or(0, |usage| usage.explained()),
                    self.time,
                );
            }
        }
        match event {
            Event::Allocation(allocation) => {
                // An allocation is written again when freeing it fails.
                let is_new = happens && allocation.id > self.last_allocation;
                self.last_allocation = self.last_allocation.max(allocation.id);
                let Some(ordinal) = allocation.device else { return };
                let for_torch = is_torch_allocator(&self.process.stacks, allocation.origin.native);
                let device = self.device(ordinal);
                if allocation.kind.is_on_card() {
                    device.driver_allocations += u64::from(is_new);
                    device.torch_allocated |= for_torch;
                    self.offer_peaks(ordinal, is_in_use_at_once(&self.process.stacks, &allocation), true);
                    if is_new && !for_torch {
                        self.process.failures.note_success(
                            false,
                            allocation.thread,
                            allocation.origin.python,
                            allocation.size,
                        );
                    }
                }
            }
            Event::Totals(totals) => {
                let device = self.device(totals.device);
                (device.driver_allocations, device.tensor_allocations) =
                    (totals.driver_allocations, totals.tensor_allocations);
                device.driver_peak = device.driver_peak.max(totals.driver_peak);
                device.tensor_peak = device.tensor_peak.max(totals.tensor_peak);
                device.reserved_peak = device.reserved_peak.max(totals.reserved_peak);
            }
            Event::PoolTotals(totals) => {
                let (live, reserved) =
                    self.ledger.usage(totals.device).map_or((0, 0), |it| (it.tensors, it.segments));
                let device = self.device(totals.device);
                device.reserved_peak = device.reserved_peak.max(totals.reserved);
                device.live_mismatch = device.live_mismatch.max(live.abs_diff(totals.allocated));
                device.reserved_mismatch = device.reserved_mismatch.max(reserved.abs_diff(totals.reserved));
            }
            Event::Reading(reading) => {
                let explained = self.ledger.usage(reading.device).map_or(0, |usage| usage.explained());
                let outside = reading.total.saturating_sub(reading.free).saturating_sub(explained);
                let time = self.time;
                let device = self.device(reading.device);
                (device.reading, device.measured_total) =
                    (Some(Outside { outside, time }), Some(reading.total));
                // A peak's own reading is taken just after it.
                for peak in [&mut device.most_in_use, &mut device.most_from_driver] {
                    peak.moment.reading = peak.moment.reading.or(device.reading);
                }
            }
            Event::Failure(failure) => {
                // Any other error may be about a device that does not exist.
                if let Some(ordinal) = failure.device.filter(|_| is_out_of_memory(&failure)) {
                    self.device(ordinal);
                }
                let reading = failure.device.and_then(|ordinal| self.process.devices.get(&ordinal)?.reading);
                let for_torch = is_torch_allocator(&self.process.stacks, failure.origin.native);
                self.process.failures.add(
                    failure,
                    Moment { position: self.position, time: self.time, reading },
                    for_torch,
                );
            }
            Event::PythonShutdown(exception) => {
                (self.process.python_shut_down, self.process.exception) = (true, exception);
                self.mark_end();
            }
            Event::Census { number } => {
                const KEPT_BY_SHIM: usize = 2;
                let censuses = &mut self.process.censuses;
                // An error that repeats the one before names the same census again.
                censuses.retain(|&(earlier, _)| earlier != number);
                censuses.push((number, self.position));
                censuses.drain(..censuses.len().saturating_sub(KEPT_BY_SHIM));
            }
            Event::Process(identity) => self.process.identity = *identity,
            Event::Setting { name, value } => drop(self.process.settings.insert(name, value)),
            Event::Fact { key, value } => drop(self.process.facts.insert(key, value)),
            Event::Device { ordinal, card } => self.device(ordinal).card = Some(card),
            Event::Exit { status } => {
                (self.process.recorded_exit, self.process.ending) = (true, Ending::Exited(status))
            }
            Event::Stopped { reason } => self.process.stopped = Some(reason),
            Event::Free { .. }
            | Event::Tensor(_)
            | Event::TensorFree { .. }
            | Event::Segment(_)
            | Event::MemPoolReserve(_)
            | Event::Backward { .. } => {}
        }
    }
}
