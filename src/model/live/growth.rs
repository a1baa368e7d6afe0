//! Whether memory is growing. Each step of a program rises and falls, so the troughs are compared.

use crate::model::time_series::{Extent, TimeSeries};

/// A series is cut into this many parts, and the last four decide. The finer cut finds a leak
/// that began late.
const CUTS: [usize; 2] = [8, 32];
const DECIDING_PARTS: usize = 4;
/// In microseconds. Over less, starting up would pass for growth.
const SHORTEST_PART: u64 = 250_000;
/// Troughs are level if they differ by less than one part in this many.
const LEVEL: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Growth {
    TooEarly,
    Steady,
    Unclear,
    /// `over` is the time that the rate was measured over, in microseconds.
    Rising {
        bytes_per_second: f64,
        over: u64,
    },
}

impl Growth {
    pub fn of(series: &TimeSeries) -> Self {
        let whole: Vec<Extent> = series.extents.iter().skip(series.whole_from).flatten().copied().collect();
        let verdicts = CUTS.map(|parts| judge(&whole, series.step, parts));
        verdicts.into_iter().find(|verdict| matches!(verdict, Self::Rising { .. })).unwrap_or(verdicts[0])
    }
}

fn judge(extents: &[Extent], step: u64, parts: usize) -> Growth {
    let steps = extents.len() / parts;
    let part_time = step.saturating_mul(steps as u64);
    if part_time < SHORTEST_PART {
        return Growth::TooEarly;
    }
    let parts: Vec<Extent> =
        extents.rchunks(steps).rev().filter_map(|part| part.iter().copied().reduce(Extent::join)).collect();
    let first = parts.len() - DECIDING_PARTS;
    let deciding = &parts[first..];
    let last = parts[parts.len() - 1];

    // The slope of one long tooth rises too, but it follows a fall and reaches no new height.
    let never_fell = parts.is_sorted_by_key(|part| part.low);
    let is_record = parts[..=first].iter().all(|part| part.high < last.high);
    if deciding.is_sorted_by(|earlier, later| earlier.low < later.low) && (never_fell || is_record) {
        let seconds = part_time as f64 * (DECIDING_PARTS - 1) as f64 / 1e6;
        let bytes_per_second = (last.low - deciding[0].low) as f64 / seconds;
        return Growth::Rising { bytes_per_second, over: part_time.saturating_mul(DECIDING_PARTS as u64) };
    }
    let is_level = deciding.iter().all(|part| part.low.abs_diff(last.low) <= last.low / LEVEL);
    if is_level { Growth::Steady } else { Growth::Unclear }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time_series::TimeSeriesBuilder;

    /// `bytes` is given the time in hundredths of a second.
    fn growth(seconds: u64, bytes: impl Fn(u64) -> u64) -> Growth {
        let mut series = TimeSeriesBuilder::default();
        (0..=seconds * 100).for_each(|tick| series.add(tick * 10_000, bytes(tick)));
        Growth::of(&series.build(&[(0, seconds * 1_000_000)]))
    }

    fn assert_rate(growth: Growth, expected: f64) {
        let Growth::Rising { bytes_per_second, .. } = growth else { panic!("{growth:?}") };
        assert!((bytes_per_second / expected - 1.0).abs() < 0.05, "{growth:?}");
    }

    #[test]
    fn a_sawtooth_is_never_growth_whatever_its_period() {
        for period in (3..9_900).step_by(37) {
            let found = growth(100, |tick| 1000 + tick % period * 50);
            assert!(!matches!(found, Growth::Rising { .. }), "period {period}: {found:?}");
            assert!(period > 1000 || found == Growth::Steady, "period {period}: {found:?}");
        }
    }

    #[test]
    fn a_leak_is_measured_under_large_teeth_and_below_an_early_peak() {
        assert_rate(growth(100, |tick| tick * 3 + tick % 20 * 100_000), 300.0);
        assert_rate(growth(100, |tick| if tick == 5 { 1 << 30 } else { tick * 3 }), 300.0);
    }

    #[test]
    fn a_leak_that_began_late_is_found() {
        assert_rate(growth(1000, |tick| 5000 + tick.saturating_sub(85_000)), 100.0);
    }

    #[test]
    fn loading_a_model_is_not_growth() {
        assert_eq!(growth(1, |tick| tick), Growth::TooEarly);
        assert_eq!(growth(100, |tick| tick.min(2000)), Growth::Steady);
    }
}
