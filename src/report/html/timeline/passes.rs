//! The two passes over a run: a survey, which finds what is worth drawing, and then the drawing.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::downsampler::{Downsampler, Point};
use super::tracker::{Level, Pass};
use crate::frameworks::{Activity, Purpose};
use crate::model::{Holders, Position};
use crate::report::html::bands::{LINES, Source, SourceTotals, Sources};

#[derive(Default)]
pub struct Survey {
    pub sources: Sources,
    live: FxHashMap<Source, u64>,
    pub last: Level,
    /// The first with the most in use.
    pub peak: Level,
    /// The positions that are asked about and still to come, the next one last.
    awaited: Vec<Position>,
    clocks: BTreeMap<Position, u64>,
}

impl Survey {
    pub fn new(positions: impl Iterator<Item = Position>) -> Self {
        let mut awaited: Vec<Position> = positions.collect();
        awaited.sort_by_key(|&position| std::cmp::Reverse(position));
        Self { awaited, ..Self::default() }
    }

    /// The clock of the last event by `position`, which must have been asked about.
    pub fn clock_at(&self, position: Position) -> u64 {
        self.clocks.get(&position).copied().unwrap_or(self.last.clock)
    }
}

impl Pass for Survey {
    fn clear(&mut self) {
        self.live.clear();
    }

    #[inline]
    fn count(&mut self, source: Source, _: Option<u64>, bytes: i64) {
        let live = self.live.entry(source).or_default();
        *live = live.saturating_add_signed(bytes);
        if bytes >= 0 {
            let first = SourceTotals { first_clock: self.last.clock, ..SourceTotals::default() };
            let totals = self.sources.entry(source).or_insert(first);
            totals.peak = totals.peak.max(*live);
            totals.turnover = totals.turnover.saturating_add_signed(bytes);
        }
    }

    #[inline]
    fn settle(&mut self, level: Level, position: Position) {
        while let Some(passed) = self.awaited.pop_if(|awaited| *awaited < position) {
            self.clocks.insert(passed, self.last.clock);
        }
        self.last = level;
        if level.in_use > self.peak.in_use {
            self.peak = level;
        }
    }
}

pub struct Drawing {
    /// The band and the role of each source.
    pub classes: FxHashMap<Source, (usize, Purpose)>,
    pub holders: Option<Arc<Holders>>,
    pub now: Point,
    pub downsampler: Downsampler,
}

impl Pass for Drawing {
    fn clear(&mut self) {
        self.now = Point::default();
    }

    #[inline]
    fn count(&mut self, source: Source, serial: Option<u64>, bytes: i64) {
        // The size cap may have cut a chunk since the survey, which then restates a source unseen before.
        let (line, made_in) =
            self.classes.get(&source).copied().unwrap_or((LINES, source.purpose(Activity::default())));
        let found = self.holders.as_ref().zip(serial).and_then(|(holders, serial)| holders.role(serial));
        let purpose = found.map_or(made_in, Purpose::of);
        for sum in [&mut self.now.lines[line], &mut self.now.roles[purpose as usize]] {
            *sum = sum.saturating_add_signed(bytes);
        }
    }

    #[inline]
    fn settle(&mut self, level: Level, _: Position) {
        self.now.level = level;
        self.downsampler.offer(&self.now);
    }
}
