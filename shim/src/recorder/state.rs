//! A recording in progress: the ledgers, and the passage of their records into chunks.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStrExt;

use vramwhy_format::{Device, Exit, Fact, Position, PythonShutdown, Setting, Stopped, Totals, fact};

use super::census_schedule::CensusSchedule;
use super::process::{Standing, Topic};
use crate::ledger::{DriverLedger, Journal, Objects, TensorLedger};
use crate::settings;
use crate::stacks::{Origin, StackId, python};
use crate::writer::{Destination, Landmark, Writer};

const LONGEST_REASON: usize = 200;

pub struct Recorder {
    pub journal: Journal,
    pub driver: DriverLedger,
    pub tensors: TensorLedger,
    pub objects: Objects,
    pub censuses: CensusSchedule,
    standing: Standing,
    writer: Writer,
    python_has_shut_down: bool,
}

impl Recorder {
    pub(super) fn start() -> io::Result<Self> {
        let (mut standing, name) = Standing::of_this_process();
        let mut journal = Journal::new();
        let destination = Destination::prepare(settings::folder(), name)?;
        standing.restate(&mut journal);
        if let Some(spool) = destination.spool() {
            let record = Fact { key: fact::SPOOL.as_bytes(), value: spool.as_os_str().as_bytes() };
            standing.set(Topic::Fact(fact::SPOOL), record, &mut journal);
        }
        read_settings(&mut standing, &mut journal);
        let writer = Writer::create(destination, settings::max_size(), &journal.pending)?;
        journal.pending.clear();
        let (driver, tensors, objects, censuses) = Default::default();
        Ok(Self {
            journal,
            driver,
            tensors,
            objects,
            censuses,
            standing,
            writer,
            python_has_shut_down: false,
        })
    }

    /// Launchers may set a rank after the process has started.
    pub fn reread_settings(&mut self) {
        read_settings(&mut self.standing, &mut self.journal);
    }

    pub fn fact(&mut self, key: &'static str, value: &[u8]) {
        self.standing.set(Topic::Fact(key), Fact { key: key.as_bytes(), value }, &mut self.journal);
    }

    pub fn census_path(&self, number: u32) -> std::path::PathBuf {
        self.writer.destination().census_path(number)
    }

    pub fn knows_device(&self, ordinal: u32) -> bool {
        self.standing.knows(&Topic::Device(ordinal))
    }

    pub fn device(&mut self, device: Device<'_>) {
        self.standing.set(Topic::Device(device.ordinal), device, &mut self.journal);
    }

    /// The Python and the native stack of the call in progress.
    pub fn stacks(&mut self, origin: &Origin) -> (StackId, StackId) {
        if let Some(interpreter) =
            python::interpreter().filter(|_| !self.standing.knows(&Topic::Fact(fact::PYTHON)))
        {
            self.fact(fact::PYTHON, interpreter.version.as_bytes());
            if !interpreter.has_readable_frames() {
                self.fact(fact::PYTHON_UNREADABLE, b"");
            }
        }
        (self.journal.stacks.python(), self.journal.stacks.native(origin))
    }

    /// Marks this point as one that must survive the size cap, and reach the folder at once.
    pub fn landmark(&mut self, landmark: Landmark) {
        self.journal.mark(landmark);
        self.writer.publish_soon();
    }

    pub fn python_shutdown(&mut self, exception: &[u8], message: &[u8]) {
        if !std::mem::replace(&mut self.python_has_shut_down, true) {
            self.journal.event(PythonShutdown { exception, message });
            self.landmark(Landmark::End);
        }
    }

    /// To be called before recording a free, which may be part of Python's teardown.
    #[inline]
    pub fn notice_teardown(&mut self) {
        if !self.python_has_shut_down && python::has_begun_to_finalize() {
            self.python_shutdown(b"", b"");
        }
    }

    /// Commits what is pending, if a copy into the mapping is all that it takes.
    #[inline]
    pub(super) fn commit_in_place(&mut self) -> bool {
        let journal = &mut self.journal;
        let is_done = journal.pending.is_empty()
            || (!journal.stacks.table.is_overgrown() && self.writer.append_in_place(&journal.pending));
        if is_done {
            journal.pending.clear();
        }
        is_done
    }

    pub(super) fn commit(&mut self) -> io::Result<()> {
        self.writer.append(&self.journal.pending)?;
        self.journal.pending.clear();
        // Stacks can be renumbered only between chunks.
        if self.writer.is_full() || self.journal.stacks.table.is_overgrown() {
            self.start_chunk()
        } else {
            Ok(())
        }
    }

    fn start_chunk(&mut self) -> io::Result<()> {
        let journal = &mut self.journal;
        if journal.stacks.table.is_overgrown() {
            journal.stacks.retain(|visit| {
                self.driver.visit_stacks(visit);
                self.tensors.visit_stacks(visit);
                self.objects.visit_stacks(visit);
            });
        }
        journal.start_chunk();
        self.standing.restate(journal);
        journal.put(Position { time: journal.time(), last_serial: self.tensors.last_serial() });
        let mut totals = BTreeMap::new();
        self.driver.restate(&mut totals, journal);
        self.tensors.restate(&mut totals, journal);
        self.objects.restate(journal);
        totals.into_iter().for_each(|(device, totals)| journal.put(Totals { device, ..totals }));
        let ledger = std::mem::replace(&mut journal.pending, Vec::with_capacity(4096));
        self.writer.start_chunk(&ledger, journal.landmarks.drain(..))
    }

    pub(super) fn exit(&mut self, status: u32) {
        self.journal.event(Exit { status });
        self.finish();
    }

    pub(super) fn stop(&mut self, reason: &str) {
        self.journal.pending.clear();
        self.journal.put(Stopped { reason: &reason.as_bytes()[..reason.len().min(LONGEST_REASON)] });
        self.finish();
    }

    fn finish(&mut self) {
        self.writer.append_last_words(&self.journal.pending);
        self.journal.pending.clear();
    }
}

fn read_settings(standing: &mut Standing, journal: &mut Journal) {
    for name in settings::RECORDED {
        if let Some(value) = settings::get(name) {
            standing.set(
                Topic::Setting(name.to_bytes()),
                Setting { name: name.to_bytes(), value: &value },
                journal,
            );
        }
    }
}
