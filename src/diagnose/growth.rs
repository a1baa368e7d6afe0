//! Whether growth is still going on, and at what rate.

use super::context::RuleContext;
use super::rate::{GrowthRate, Unit};
use crate::model::Repetition;

/// Growth that has gone on for this long, and for this part of the run, is more than a phase of it.
const LASTING_US: u64 = 600_000_000;
const LASTING_PART: u64 = 20;
/// A step may call backward more than once, as a GAN's does, and rightly keep a graph across those.
pub const BACKWARD_CALLS_IN_A_STEP: u64 = 2;

/// Whether what was made between these two times went on for long, wherever in a long run that began.
pub fn has_lasted(context: &RuleContext<'_>, (first, last): (u64, u64)) -> bool {
    let span = last.saturating_sub(first);
    span >= last / LASTING_PART && (span >= LASTING_US || first < context.history.began)
}

/// Whether it is too soon to say that growth has stopped: `gains` took `during`, and `after` has passed
/// since the last. Any clock will do.
pub fn is_due(gains: u64, during: u64, after: u64) -> bool {
    let interval = during / gains.saturating_sub(1).max(1);
    after <= interval.saturating_add(1).saturating_mul(3)
}

/// As [`is_due`], for gains between two serials.
pub fn is_due_now(context: &RuleContext<'_>, (first, last): (u64, u64), gains: u64) -> bool {
    is_due(gains, last.saturating_sub(first), context.now.saturating_sub(last))
}

/// Whether something that has gained `gains` times between two serials is still growing. What follows
/// the end of training, such as an evaluation, does not count as its having stopped.
pub fn is_still_growing(context: &RuleContext<'_>, (first, last): (u64, u64), gains: u64) -> bool {
    const STEPS_OF_TRAINING: u64 = 8;

    let after = context.history.backward_calls_since(last);
    let during = context.history.backward_calls_since(first).saturating_sub(after);
    is_due_now(context, (first, last), gains) || (during >= STEPS_OF_TRAINING && is_due(gains, during, after))
}

/// For gains of `each` bytes that came as the blocks of `repetition` did.
pub fn rate_of(context: &RuleContext<'_>, repetition: &Repetition, each: u64) -> GrowthRate {
    let spacing = context.loops.spacing(repetition);
    let backward_calls = context.history.backward_calls_since(repetition.first_serial());
    // Each iteration is then an epoch or a trial, with many steps in it.
    let has_many_steps = backward_calls > BACKWARD_CALLS_IN_A_STEP * (repetition.steps() + 1);
    let unit = match context.unit_since(repetition.first_serial()) {
        Unit::Iteration if spacing == 1 => Unit::LeakingIteration,
        Unit::Step if spacing == 1 && has_many_steps => Unit::Iteration,
        unit => unit,
    };
    let timed = GrowthRate::timed(each, unit, repetition.steps(), repetition.times());
    GrowthRate { bytes_per_step: (each / spacing).max(1), spacing, ..timed }
}
