//! Bytes over time, in a fixed number of slots that widen as the process ages.

const MOST_SLOTS: u64 = 512;

/// The least and the most that was held during some time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Extent {
    pub low: u64,
    pub high: u64,
}

impl Extent {
    fn at(bytes: u64) -> Self {
        Self { low: bytes, high: bytes }
    }

    pub fn join(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

#[derive(Clone, Copy)]
struct Slot {
    extent: Extent,
    last_time: u64,
    last_bytes: u64,
}

impl Slot {
    fn join(self, other: Self) -> Self {
        let later = if other.last_time >= self.last_time { other } else { self };
        Self { extent: self.extent.join(other.extent), ..later }
    }
}

/// Samples may come in any order, because the present is read before the past.
#[derive(Default)]
pub struct TimeSeriesBuilder {
    /// A slot is `1 << shift` microseconds wide.
    shift: u32,
    slots: Vec<Option<Slot>>,
}

/// Bytes from time 0 on, in equal steps. `None` where nothing is known.
#[derive(Debug, Clone, Default)]
pub struct TimeSeries {
    /// In microseconds.
    pub step: u64,
    pub extents: Vec<Option<Extent>>,
    /// The first step of the last stretch that lacks no event.
    pub whole_from: usize,
}

impl TimeSeriesBuilder {
    #[inline]
    pub fn add(&mut self, time: u64, bytes: u64) {
        self.widen_to(time);
        let index = (time >> self.shift) as usize;
        if index >= self.slots.len() {
            self.slots.resize(index + 1, None);
        }
        let sample = Slot { extent: Extent::at(bytes), last_time: time, last_bytes: bytes };
        self.slots[index] = Some(self.slots[index].map_or(sample, |slot| slot.join(sample)));
    }

    #[inline]
    fn widen_to(&mut self, time: u64) {
        while time >> self.shift >= MOST_SLOTS {
            let join = |pair: &[Option<Slot>]| pair.iter().flatten().copied().reduce(Slot::join);
            self.slots = self.slots.chunks(2).map(join).collect();
            self.shift += 1;
        }
    }

    pub fn build(&mut self, stretches: &[(u64, u64)]) -> TimeSeries {
        let (whole_since, now) = stretches.last().copied().unwrap_or_default();
        self.widen_to(now);
        let steps = ((now >> self.shift) as usize + 1).max(self.slots.len());
        // Within a stretch, what a step begins with is what the last sample left.
        let mut is_continued = vec![false; steps];
        for &(start, end) in stretches {
            let inside = is_continued.iter_mut().take(((end >> self.shift) as usize).saturating_add(1));
            inside.skip(((start >> self.shift) as usize).saturating_add(1)).for_each(|it| *it = true);
        }
        is_continued[0] = stretches.first().is_some_and(|&(start, _)| start == 0);
        let mut level = None;
        let extent = |(index, is_continued): (usize, bool)| {
            let carried = is_continued.then(|| Extent::at(level.unwrap_or(0)));
            let Some(slot) = self.slots.get(index).copied().flatten() else { return carried };
            level = Some(slot.last_bytes);
            Some(carried.map_or(slot.extent, |carried| carried.join(slot.extent)))
        };
        TimeSeries {
            extents: is_continued.into_iter().enumerate().map(extent).collect(),
            step: 1 << self.shift,
            whole_from: (whole_since >> self.shift) as usize,
        }
    }
}

impl TimeSeries {
    pub fn peak(&self) -> u64 {
        self.extents.iter().flatten().map(|extent| extent.high).max().unwrap_or(0)
    }

    /// The most that was held in each of `count` equal columns, so that no peak is lost.
    pub fn highs(&self, count: usize) -> Vec<Option<u64>> {
        let high = |column: usize| {
            let [start, end] = [column, column + 1].map(|edge| edge * self.extents.len() / count);
            self.extents.get(start..end.max(start + 1))?.iter().flatten().map(|extent| extent.high).max()
        };
        (0..count).map(high).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_instant_survives_any_thinning_in_any_order() {
        let mut series = TimeSeriesBuilder::default();
        for time in (50_000..100_000).chain(0..50_000) {
            series.add(time * 1000, if time == 31_337 { 900 } else { 5 });
        }
        let series = series.build(&[(0, 86_400_000_000)]);
        for count in [1, 7, 80, 1000] {
            let highs = series.highs(count);
            assert!(highs.contains(&Some(900)) && !highs.contains(&None), "{count} columns");
        }
        assert_eq!(series.highs(80)[1..], [Some(5); 79]);
    }

    #[test]
    fn an_idle_time_keeps_its_level_and_a_gap_has_none() {
        let mut series = TimeSeriesBuilder::default();
        [(0, 7), (300, 9)].into_iter().for_each(|(time, bytes)| series.add(time, bytes));
        let stretches = [(0, 99), (300, 399)];
        assert_eq!(series.build(&stretches).highs(4), [Some(7), None, None, Some(9)]);
    }
}
