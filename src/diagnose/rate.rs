//! How fast something grows: by the program's steps, and in a long run by the clock.

pub const HOUR_US: u64 = 3_600_000_000;
/// Over less than this, start-up and pauses would make a rate by the clock meaningless.
const SHORTEST_TIMED_US: u64 = 60_000_000;

/// What a rate is counted in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Step,
    Iteration,
    /// With no training to count by, only the iterations that leak are seen.
    LeakingIteration,
    Cycle,
}

#[derive(Debug, Clone, Copy)]
pub struct GrowthRate {
    pub bytes_per_step: u64,
    pub unit: Unit,
    /// It grows on one step in this many.
    pub spacing: u64,
    /// For growth of a minute or more.
    pub bytes_per_hour: Option<u64>,
    pub lasted_us: u64,
}

/// When the card will be full.
#[derive(Debug, Clone, Copy)]
pub struct Forecast {
    pub steps_left: u64,
    pub seconds_left: Option<u64>,
}

impl GrowthRate {
    /// For gains of `each` bytes, at no known times.
    pub fn untimed(each: u64, unit: Unit) -> Self {
        Self { bytes_per_step: each, unit, spacing: 1, bytes_per_hour: None, lasted_us: 0 }
    }

    /// For `gains` of `each` bytes, from the first of these times to the last.
    pub fn timed(each: u64, unit: Unit, gains: u64, (first, last): (u64, u64)) -> Self {
        let mut rate = Self { lasted_us: last.saturating_sub(first), ..Self::untimed(each, unit) };
        if rate.lasted_us >= SHORTEST_TIMED_US && gains > 1 && each > 0 {
            let hourly = each as f64 * (gains - 1) as f64 * HOUR_US as f64 / rate.lasted_us as f64;
            rate.bytes_per_hour = Some(hourly as u64);
        }
        rate
    }
}
