//! Every change of a whole recording, for whatever needs more than its summary.

use vramwhy_format::ChunkName;

use super::{Change, Interpreter, Position, Process};
use crate::progress::Progress;

/// It gives all that the summary saw, and nothing that a running job has written since.
pub struct Changes<'a> {
    /// How things stand after the last change.
    pub now: Interpreter,
    process: &'a Process,
    unread: std::slice::Iter<'a, ChunkName>,
    after_gap: Option<Interpreter>,
    progress: Progress,
}

/// When the next change will be.
pub struct Upcoming {
    pub time: u64,
    pub position: Position,
    pub is_resume: bool,
}

impl<'a> Changes<'a> {
    pub fn of(process: &'a Process) -> Self {
        let count = process.series.chunks.partition_point(|name| name.index <= process.last_position.chunk);
        Self {
            now: Interpreter::default(),
            process,
            unread: process.series.chunks[..count].iter(),
            after_gap: None,
            progress: Progress::new("Reading again", count),
        }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<Change> {
        loop {
            if let Some(change) = self.now.next_until(self.process.last_position, &self.process.stacks) {
                return Some(change);
            }
            if let Some(next) = self.after_gap.take() {
                let before = std::mem::replace(&mut self.now, next);
                return Some(Change::Resume { before: Box::new(before.ledger) });
            }
            self.open_next_chunk()?;
        }
    }

    pub fn peek(&mut self) -> Option<Upcoming> {
        loop {
            if let Some(next) = &self.after_gap {
                return Some(Upcoming { time: next.time, position: next.position, is_resume: true });
            }
            let position = Position { events: self.now.position.events + 1, ..self.now.position };
            if position <= self.process.last_position
                && let Some(time) = self.now.next_time(&self.process.stacks)
            {
                return Some(Upcoming { time, position, is_resume: false });
            }
            self.open_next_chunk()?;
        }
    }

    #[cold]
    fn open_next_chunk(&mut self) -> Option<()> {
        let chunk = self.unread.find_map(|name| {
            self.progress.advance();
            self.process.series.read(name.index).ok()
        })?;
        let mut next = self.now.successor(chunk);
        next.begin_events(&self.process.stacks);
        if self.now.is_followed_by(next.position.chunk) {
            self.now = next;
        } else {
            self.after_gap = Some(next);
        }
        Some(())
    }
}
