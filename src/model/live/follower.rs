//! Keeps up with one process's files: the last chunk as it grows, and each older one once.

use vramwhy_format::ChunkName;

use crate::model::summarize::{note, note_ledger, note_segments};
use crate::model::usage_series::UsageSeries;
use crate::model::{Change, Ending, Interpreter, Ledger, Process, TimeSeries};
use crate::trace::{Chunk, ChunkError, Info, Tail};

struct OpenChunk {
    name: ChunkName,
    now: Interpreter,
    tail: Tail,
}

#[derive(Default)]
pub struct Follower {
    open: Option<OpenChunk>,
    /// Older chunks that are yet to be read, the latest last.
    backlog: Vec<ChunkName>,
    series: UsageSeries,
    /// What was live when Python began to shut down, which then frees nearly all of it.
    at_shutdown: Option<Ledger>,
    /// Why the present cannot be read.
    pub problem: Option<String>,
    /// Goes up whenever something has been read.
    pub revision: u64,
    /// When it was last known to be running, in microseconds of Unix time.
    pub(super) seen_running: u64,
}

impl Follower {
    /// Reads all that has been written since the last call, or the last chunk if that is less.
    pub(super) fn catch_up(&mut self, process: &mut Process) {
        self.problem = None;
        if let Some(mut open) = self.open.take() {
            match open.tail.read_more() {
                Some(records) if records.is_empty() => {}
                Some(records) => {
                    open.now.append(&records);
                    self.series.return_to(&open.now);
                    self.read_events(&mut open.now, process, false);
                }
                None => self.problem = Some(format!("{} is damaged or gone", open.name)),
            }
            self.open = Some(open);
        }
        self.open_last_chunk(process);
        if let Some(open) = &self.open {
            if open.now.is_damaged() {
                self.problem = Some(format!("{} is damaged", open.name));
            }
            process.duration = open.now.time;
            process.lacks_tail = open.tail.is_sealed || self.problem.is_some();
        }
    }

    fn open_last_chunk(&mut self, process: &mut Process) {
        let is_new = |name: &&ChunkName| self.open.as_ref().is_none_or(|open| **name > open.name);
        let mut unread: Vec<ChunkName> = process.series.chunks.iter().filter(is_new).cloned().collect();
        let mut unreadable = None;
        while let Some(name) = unread.pop() {
            match Chunk::read(&process.series.folder, &name) {
                Ok(chunk) => {
                    if let Some(open) = &self.open {
                        self.series.end_chunk(&open.now, self.problem.is_none());
                    }
                    self.problem = chunk.loss.map(|loss| format!("{name} {loss}"));
                    process.unreached_spool.clone_from(&chunk.unreached_spool);
                    let tail = Tail::after(&chunk, &process.series.folder, &name);
                    let mut now = Interpreter::default().successor(chunk);
                    note_ledger(process, &mut now);
                    self.series.begin_chunk(&now);
                    self.read_events(&mut now, process, false);
                    self.open = Some(OpenChunk { name, now, tail });
                    self.backlog.append(&mut unread);
                }
                Err(ChunkError::Absent) => {}
                Err(ChunkError::Unreadable(why)) => unreadable = unreadable.or(Some(why)),
                Err(ChunkError::Newer(_)) => unreadable = Some(format!("{name} needs a newer vramwhy")),
            }
        }
        self.problem = unreadable.or(self.problem.take());
    }

    pub(super) fn read_one_older_chunk(&mut self, process: &mut Process) {
        self.revision += 1;
        let Some(mut past) = self.backlog.pop().and_then(|it| process.open_chunk(it.index)) else { return };
        past.begin_events(&process.stacks);
        note_segments(process, &past);
        self.series.begin_chunk(&past);
        self.read_events(&mut past, process, true);
        self.series.end_chunk(&past, past.is_complete());
    }

    fn read_events(&mut self, now: &mut Interpreter, process: &mut Process, is_past: bool) {
        while let Some(change) = now.next(&process.stacks) {
            self.series.follow(&change, now);
            let is_shutdown = matches!(change, Change::Info(Info::PythonShutdown(_)));
            if is_shutdown {
                self.at_shutdown = Some(now.ledger.clone());
            }
            // Of an older chunk, only what a later one does not restate is news.
            if !is_past || is_shutdown || matches!(change, Change::Reading { .. } | Change::Segment(_)) {
                note(process, change, now);
            }
        }
        self.series.end_chunk(now, true);
        self.revision += 1;
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// What is live after the last event. `None` if nothing of the process could be read.
    pub fn ledger(&self) -> Option<&Ledger> {
        self.open.as_ref().map(|open| &open.now.ledger)
    }

    /// What was live at the end, in the report's sense of that word.
    pub fn ledger_at_end(&self) -> Option<&Ledger> {
        self.at_shutdown.as_ref().or(self.ledger())
    }

    /// Whether the ledger is what the process holds now, for all that can be known here.
    pub fn is_current(&self, process: &Process) -> bool {
        matches!(process.ending, Ending::Running | Ending::Unknown)
            && process.stopped.is_none()
            && self.problem.is_none()
    }

    /// The time from the first event to now, or to the last event if no more is known.
    pub fn age(&self, process: &Process) -> u64 {
        let is_known_idle = process.ending == Ending::Running && self.is_current(process);
        let until = if is_known_idle { self.seen_running } else { 0 };
        process.duration.max(until.saturating_sub(process.identity.started_us))
    }

    /// The last time at which the process is known to have been there, in microseconds of Unix time.
    pub fn last_seen(&self, process: &Process) -> u64 {
        self.seen_running.max(process.last_event_us())
    }

    pub fn series(&mut self, process: &Process, ordinal: u32) -> TimeSeries {
        self.series.of(ordinal, self.age(process))
    }
}
