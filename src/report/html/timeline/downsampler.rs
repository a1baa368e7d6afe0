//! Keeps a bounded number of a run's points. Each is the exact state after one event, never a mean.
//!
//! The run is cut into slices, by time and by events, which grow finer towards each moment that the
//! report is about. Of a slice it keeps the points with the most in use, the most of the card taken
//! and the least in use, and the last. So a peak survives however often the points are downsampled.

use super::tracker::Level;
use crate::frameworks::PURPOSES;
use crate::report::html::bands::LINES;

#[derive(Debug, Default, Clone, Copy)]
pub struct Point {
    pub level: Level,
    pub lines: [u64; LINES + 1],
    pub roles: [u64; PURPOSES.len()],
}

/// The extent of a run, and the clocks of the events that must be kept, in order.
#[derive(Default, Clone)]
pub struct Span {
    pub events: u64,
    pub time: u64,
    pub focus: Vec<u64>,
}

struct Slice {
    clock_limit: u64,
    time_limit: u64,
    /// The first point with the highest of each of the [`scores`].
    best: [Point; 5],
}

/// High for the most in use, the most reserved, the most of the card taken, the least in use, and the last.
fn scores(level: &Level) -> [u64; 5] {
    let taken = level.reserved.saturating_add(level.outside);
    [level.in_use, level.reserved, taken, u64::MAX - level.in_use, level.clock]
}

pub struct Downsampler {
    span: Span,
    slices: u64,
    open: Option<Slice>,
    kept: Vec<Point>,
}

impl Downsampler {
    pub fn new(span: Span, slices: u64) -> Self {
        Self { span, slices, open: None, kept: Vec::new() }
    }

    fn begin(&self, point: &Point) -> Slice {
        let (Level { clock, time, .. }, Span { events, focus, .. }) = (point.level, &self.span);
        let distance = focus.iter().map(|at| at.abs_diff(clock)).min().unwrap_or(u64::MAX);
        let near_focus = distance.checked_div(self.slices / 32).unwrap_or(u64::MAX);
        let next_focus = focus.iter().find(|&&at| at >= clock).map_or(u64::MAX, |at| at + 1);
        let duration = self.span.time / self.slices + 1;
        Slice {
            clock_limit: (clock + (events / self.slices).min(near_focus).max(1)).min(next_focus),
            time_limit: (time / duration + 1).saturating_mul(duration),
            best: [*point; 5],
        }
    }

    #[inline]
    pub fn offer(&mut self, point: &Point) {
        let level = &point.level;
        let is_inside = |slice: &&mut Slice| {
            level.clock < slice.clock_limit
                && level.time < slice.time_limit
                && level.follows_gap == slice.best[0].level.follows_gap
        };
        let Some(slice) = self.open.as_mut().filter(is_inside) else {
            self.close();
            self.open = Some(self.begin(point));
            return;
        };
        for (index, kept) in slice.best.iter_mut().enumerate() {
            if scores(level)[index] > scores(&kept.level)[index] {
                *kept = *point;
            }
        }
    }

    fn close(&mut self) {
        let Some(slice) = self.open.take() else { return };
        let mut points = slice.best.to_vec();
        points.sort_by_key(|point| point.level.clock);
        points.dedup_by_key(|point| point.level.clock);
        self.kept.append(&mut points);
    }

    pub fn finish(mut self) -> Vec<Point> {
        self.close();
        self.kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn downsample(points: impl Iterator<Item = Point>, slices: u64) -> Vec<Point> {
        let mut downsampler =
            Downsampler::new(Span { events: 200_000, time: 600_000, focus: vec![150_000] }, slices);
        points.for_each(|point| downsampler.offer(&point));
        downsampler.finish()
    }

    #[test]
    fn one_instant_a_gap_and_the_focus_survive_every_downsampling() {
        let point = |clock: u64| {
            let in_use = if clock == 31_337 { 900 } else { clock * 7 % 13 };
            let reserved = if clock == 77_777 { 2000 } else { 1000 };
            let follows_gap = clock == 99_001;
            let level = Level { clock, time: 3 * clock, in_use, reserved, follows_gap, ..Level::default() };
            Point { level, ..Point::default() }
        };
        let mut points = downsample((0..200_000).map(point), 1024);
        let clocks = |points: &[Point]| points.iter().map(|it| it.level.clock).collect::<Vec<_>>();
        assert!((149_980..150_020).all(|clock| clocks(&points).contains(&clock)));
        for slices in [1024, 64, 4] {
            points = downsample(points.into_iter(), slices);
            assert!(points.len() as u64 <= 14 * slices + 20, "{} points of {slices} slices", points.len());
            assert!([31_337, 77_777, 99_001, 150_000, 199_999].iter().all(|it| clocks(&points).contains(it)));
            assert!(clocks(&points).is_sorted());
        }
    }
}
