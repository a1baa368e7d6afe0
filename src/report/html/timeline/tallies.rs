//! The two readings of a run: a survey, which finds what is worth drawing, and then the drawing.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::flow::{Level, Tally};
use super::sieve::{Point, Sieve};
use crate::model::Holders;
use crate::report::html::bands::{self, LINES, Record, Source};

#[derive(Default)]
pub struct Survey {
    pub records: FxHashMap<Source, Record>,
    live: FxHashMap<Source, u64>,
    pub last: Level,
    /// The first with the most in use.
    pub peak: Level,
    /// For each time that is asked about, the clock of the last event by then.
    pub by_time: Vec<(u64, u64)>,
    /// For the time of each refusal that is asked about, its clock.
    pub refusals: BTreeMap<u64, Option<u64>>,
}

impl Survey {
    pub fn new(times: impl Iterator<Item = u64>, refusals: impl Iterator<Item = u64>) -> Self {
        let by_time = times.map(|time| (time, 0)).collect();
        Self { by_time, refusals: refusals.map(|time| (time, None)).collect(), ..Self::default() }
    }
}

impl Tally for Survey {
    fn clear(&mut self) {
        self.live.clear();
    }

    #[inline]
    fn count(&mut self, source: Source, _: Option<u64>, bytes: i64) {
        let live = self.live.entry(source).or_default();
        *live = live.saturating_add_signed(bytes);
        if bytes >= 0 {
            let record =
                self.records.entry(source).or_insert(Record { debut: self.last.clock, ..Record::default() });
            record.peak = record.peak.max(*live);
            record.turnover = record.turnover.saturating_add_signed(bytes);
        }
    }

    #[inline]
    fn settle(&mut self, level: Level, is_refusal: bool) {
        self.last = level;
        if level.in_use > self.peak.in_use {
            self.peak = level;
        }
        self.by_time.iter_mut().filter(|(time, _)| level.time <= *time).for_each(|it| it.1 = level.clock);
        if is_refusal && let Some(clock) = self.refusals.get_mut(&level.time) {
            *clock = Some(level.clock);
        }
    }
}

pub struct Drawing<'a> {
    /// The band and the role of each source.
    classes: FxHashMap<Source, (usize, usize)>,
    holders: Option<&'a Holders>,
    now: Point,
    pub sieve: Sieve,
}

impl<'a> Drawing<'a> {
    pub fn new(
        classes: FxHashMap<Source, (usize, usize)>,
        holders: Option<&'a Holders>,
        sieve: Sieve,
    ) -> Self {
        Self { classes, holders, now: Point::default(), sieve }
    }
}

impl Tally for Drawing<'_> {
    fn clear(&mut self) {
        self.now = Point::default();
    }

    #[inline]
    fn count(&mut self, source: Source, serial: Option<u64>, bytes: i64) {
        // The size cap may have cut a chunk since the survey, which then restates a source unseen before.
        let (line, made_in) = self.classes.get(&source).copied().unwrap_or((LINES, source.unknown_role()));
        let found = self.holders.zip(serial).and_then(|(holders, serial)| holders.role(serial));
        for sum in [&mut self.now.lines[line], &mut self.now.roles[found.map_or(made_in, bands::of_role)]] {
            *sum = sum.saturating_add_signed(bytes);
        }
    }

    #[inline]
    fn settle(&mut self, level: Level, _: bool) {
        self.now.level = level;
        self.sieve.offer(&self.now);
    }
}
