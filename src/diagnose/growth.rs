//! How fast something grows: by the program's steps, and in a long run by the clock.

use super::context::RuleContext;
use crate::model::Repetition;

pub const HOUR_US: u64 = 3_600_000_000;
/// Over less than this, start-up and pauses would make a rate by the clock meaningless.
const SHORTEST_TIMED_US: u64 = 60_000_000;
/// Growth that has gone on for this long, and for this part of the run, is more than a phase of it.
const LASTING_US: u64 = 600_000_000;
const LASTING_PART: u64 = 20;
/// A step may call backward more than once, as a GAN's does, and rightly keep a graph across those.
pub const BACKWARD_CALLS_IN_A_STEP: u64 = 2;

/// What one gain is for.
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
    /// One step in this many gains something.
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

/// Whether what was made between these two times went on for long, wherever in a long run that began.
pub fn has_lasted(context: &RuleContext<'_>, (first, last): (u64, u64)) -> bool {
    let span = last.saturating_sub(first);
    span >= last / LASTING_PART && (span >= LASTING_US || first < context.history.began)
}

/// Whether another gain is about due, if `gains` took `during` and `after` has passed since, by any clock.
pub fn is_due(gains: u64, during: u64, after: u64) -> bool {
    let interval = during / gains.saturating_sub(1).max(1);
    after <= interval.saturating_add(1).saturating_mul(3)
}

/// As [`is_due`], for gains between two serials.
pub fn is_due_now(context: &RuleContext<'_>, (first, last): (u64, u64), gains: u64) -> bool {
    is_due(gains, last.saturating_sub(first), context.now.saturating_sub(last))
}

/// Whether something that has gained `gains` times between two serials is still at it. What follows
/// the end of training, such as an evaluation, does not count as its having stopped.
pub fn is_still_growing(context: &RuleContext<'_>, (first, last): (u64, u64), gains: u64) -> bool {
    const STEPS_OF_TRAINING: u64 = 8;

    let after = context.history.backward_calls_since(last);
    let during = context.history.backward_calls_since(first).saturating_sub(after);
    is_due_now(context, (first, last), gains) || (during >= STEPS_OF_TRAINING && is_due(gains, during, after))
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

    /// For gains of `each` bytes that came as the blocks of `repetition` did.
    pub(super) fn of(context: &RuleContext<'_>, repetition: &Repetition, each: u64) -> Self {
        let spacing = context.loops.spacing(repetition);
        let backward_calls = context.history.backward_calls_since(repetition.first_serial());
        let unit = match context.unit_since(repetition.first_serial()) {
            Unit::Iteration if spacing == 1 => Unit::LeakingIteration,
            // Each turn is an epoch or a trial, with many steps in it.
            Unit::Step
                if spacing == 1 && backward_calls > BACKWARD_CALLS_IN_A_STEP * (repetition.steps() + 1) =>
            {
                Unit::Iteration
            }
            unit => unit,
        };
        let timed = Self::timed(each, unit, repetition.steps(), repetition.times());
        Self { bytes_per_step: (each / spacing).max(1), spacing, ..timed }
    }
}
