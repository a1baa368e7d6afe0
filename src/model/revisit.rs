//! Reads one chunk again, to see what was live at a moment that the first reading marked.

use super::process::Position;
use super::{Ledger, Process};
use crate::trace::{Chunk, Decoder, Event, Stacks};

impl Process {
    /// Gives `visit` a chunk's first `count` events, each with whether it only restates the ledger.
    /// `None` if the size cap has removed them since they were first read.
    pub(super) fn revisit(
        &mut self,
        chunk: usize,
        count: Option<u64>,
        mut visit: impl FnMut(Event, bool, u64, &Stacks),
    ) -> Option<()> {
        let chunk = Chunk::read(&self.folder, self.chunks.get(chunk)?).ok()?;
        let (mut decoder, mut left) = (Decoder::default(), count.unwrap_or(u64::MAX));
        for (mut input, is_restated) in [(chunk.ledger(), true), (chunk.events(), false)] {
            while left > 0
                && let Some(event) = decoder.next(&mut input, &mut self.stacks)
            {
                visit(event, is_restated, decoder.time, &self.stacks);
                left -= 1;
            }
        }
        (left == 0 || (count.is_none() && chunk.is_whole())).then_some(())
    }

    pub(super) fn revisit_ledger(&mut self, chunk: usize, mut visit: impl FnMut(Event, &Stacks)) {
        let Ok(chunk) = Chunk::read(&self.folder, &self.chunks[chunk]) else { return };
        let (mut decoder, mut input) = (Decoder::default(), chunk.ledger());
        while let Some(event) = decoder.next(&mut input, &mut self.stacks) {
            visit(event, &self.stacks);
        }
    }

    /// What was live at `position`.
    pub fn ledger_at(&mut self, position: Position) -> Option<Ledger> {
        let mut ledger = Ledger::default();
        self.revisit(position.chunk, Some(position.events), |event, _, _, _| ledger.apply(&event))?;
        Some(ledger)
    }
}
