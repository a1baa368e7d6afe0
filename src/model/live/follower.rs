//! Keeps up with one process's files: the last chunk as it grows, and each older one once.

use vramwhy_format::ChunkName;

use super::pass::{Gathered, Pass};
use crate::model::Course;
use crate::model::{Ending, Ledger, Process};
use crate::trace::{Chunk, ChunkError, Tail};

#[derive(Default)]
pub struct Follower {
    open: Option<(ChunkName, Pass, Tail)>,
    /// Older chunks that are yet to be read, the latest last.
    backlog: Vec<ChunkName>,
    gathered: Gathered,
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
        if let Some((name, pass, tail)) = &mut self.open {
            match tail.read_more() {
                Some(news) if news.is_empty() => {}
                Some(news) => {
                    pass.go_on(&news, process, &mut self.gathered);
                    self.revision += 1;
                }
                None => self.problem = Some(format!("{name} is damaged or gone")),
            }
        }
        self.open_last_chunk(process);
        if let Some((name, pass, tail)) = &self.open {
            if pass.is_damaged {
                self.problem = Some(format!("{name} is damaged"));
            }
            (process.duration, process.lacks_tail) = (pass.time(), tail.is_sealed || self.problem.is_some());
        }
        process.ending = self.recorded_ending();
    }

    fn recorded_ending(&self) -> Ending {
        self.gathered.exit_status.map_or(Ending::Unknown, Ending::Exited)
    }

    fn open_last_chunk(&mut self, process: &mut Process) {
        let is_new = |name: &&ChunkName| self.open.as_ref().is_none_or(|(open, ..)| *name > open);
        let mut unread: Vec<ChunkName> = process.chunks.iter().filter(is_new).cloned().collect();
        let mut unreadable = None;
        while let Some(name) = unread.pop() {
            match Chunk::read(&process.folder, &name) {
                Ok(chunk) => {
                    // The rest of the open chunk was lost, so the new one does not follow on.
                    if let Some((_, pass, _)) = self.open.as_ref().filter(|_| self.problem.is_some()) {
                        self.gathered.coverage.break_after(pass.index);
                    }
                    let pass = Pass::over(&chunk, false, process, &mut self.gathered);
                    self.problem = chunk.loss.map(|loss| format!("{name} {loss}"));
                    let tail = Tail::after(&chunk, &process.folder, &name);
                    process.unreached_spool = chunk.unreached_spool;
                    self.open = Some((name, pass, tail));
                    self.backlog.append(&mut unread);
                    self.revision += 1;
                }
                Err(ChunkError::Absent) => {}
                Err(ChunkError::Unreadable(why)) => unreadable = unreadable.or(Some(why)),
                Err(ChunkError::Newer(_)) => unreadable = Some(format!("{name} needs a newer vramwhy")),
            }
        }
        self.problem = unreadable.or(self.problem.take());
    }

    pub(super) fn read_one_older_chunk(&mut self, process: &mut Process) {
        let Some(name) = self.backlog.pop() else { return };
        if let Ok(chunk) = Chunk::read(&process.folder, &name) {
            let pass = Pass::over(&chunk, true, process, &mut self.gathered);
            if pass.is_damaged || chunk.loss.is_some() || chunk.events().is_empty() {
                self.gathered.coverage.break_after(pass.index);
            }
        }
        self.revision += 1;
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// What is live after the last event. `None` if nothing of the process could be read.
    pub fn ledger(&self) -> Option<&Ledger> {
        self.open.as_ref().map(|(_, pass, _)| &pass.ledger)
    }

    /// What was live at the end, in the report's sense of that word.
    pub fn ledger_at_end(&self) -> Option<&Ledger> {
        self.gathered.at_shutdown.as_ref().or(self.ledger())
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
        self.seen_running.max(process.identity.started_us.saturating_add(process.duration))
    }

    pub fn course(&mut self, process: &Process, ordinal: u32) -> Course {
        let stretches = self.gathered.coverage.stretches(self.age(process));
        self.gathered.trends.course(ordinal, &stretches)
    }
}
