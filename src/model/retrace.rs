//! Reads a whole recording a second time, for whatever needs every event and not only the totals.

use std::ops::ControlFlow;

use super::process::Position;
use super::{Ledger, Process};
use crate::progress::Progress;
use crate::trace::{Chunk, Decoder, Event, Stacks};

pub struct Visit<'a> {
    /// `None` where the events begin, or resume after a gap. The ledger then has all that is live.
    pub event: Option<&'a Event>,
    /// Microseconds since the process began to use CUDA.
    pub time: u64,
    /// What is live just before the event, so that a free can be looked up.
    pub ledger: &'a Ledger,
    pub stacks: &'a Stacks,
    /// Just after the event, as that of a [`Moment`](super::Moment) is.
    pub position: Position,
}

impl Process {
    /// Visits all that the first reading saw, in order, and returns what is live after the last visit.
    /// A chunk that the size cap has cut to its ledger gives one visit with no event.
    pub fn retrace(&mut self, mut visit: impl FnMut(Visit<'_>) -> ControlFlow<()>) -> Ledger {
        let mut ledger = Ledger::default();
        let (mut expected, progress) = (None, Progress::new("Reading again", self.last_position.chunk + 1));
        for (index, name) in self.chunks.iter().enumerate().take(self.last_position.chunk + 1) {
            progress.advance();
            let Ok(chunk) = Chunk::read(&self.folder, name) else { continue };
            let (mut decoder, mut restated) = (Decoder::default(), Ledger::default());
            let mut position = Position { chunk: index, events: 0 };
            let mut input = chunk.ledger();
            while let Some(event) = decoder.next(&mut input, &mut self.stacks) {
                restated.apply(&event);
                position.events += 1;
            }
            ledger = restated;
            let resumption =
                Visit { event: None, time: decoder.time, ledger: &ledger, stacks: &self.stacks, position };
            if expected != Some(chunk.header.index) && visit(resumption).is_break() {
                return ledger;
            }
            input = chunk.events();
            while position < self.last_position
                && let Some(event) = decoder.next(&mut input, &mut self.stacks)
            {
                position.events += 1;
                let seen = Visit {
                    event: Some(&event),
                    time: decoder.time,
                    ledger: &ledger,
                    stacks: &self.stacks,
                    position,
                };
                if visit(seen).is_break() {
                    return ledger;
                }
                ledger.apply(&event);
            }
            expected = (input.is_empty() && chunk.is_whole()).then(|| chunk.header.index.wrapping_add(1));
        }
        ledger
    }
}
