//! How fast something grows: by the program's steps, and in a long run by the clock.

use super::Finding;
use super::scene::Scene;
use crate::model::Repetition;
use crate::units::{duration, number, seconds, size};

pub const HOUR_US: u64 = 3_600_000_000;
/// Over less than this, start-up and pauses would make a rate by the clock meaningless.
const SHORTEST_TIMED_US: u64 = 60_000_000;
/// Growth that has gone on for this long, and for this part of the run, is more than a phase of it.
const LASTING_US: u64 = 600_000_000;
const LASTING_PART: u64 = 20;

/// Whether what was made between these two times is a habit of a long run, wherever in it that began.
pub fn has_lasted(scene: &Scene<'_>, (first, last): (u64, u64)) -> bool {
    let span = last.saturating_sub(first);
    span >= last / LASTING_PART && (span >= LASTING_US || first < scene.history.began)
}

/// Whether another gain is about due, if `gains` took `during` and `after` has passed since, by any clock.
pub fn is_due(gains: u64, during: u64, after: u64) -> bool {
    let pace = during / gains.saturating_sub(1).max(1);
    after <= pace.saturating_add(1).saturating_mul(3)
}

/// As [`is_due`], for gains between two serials.
pub fn is_due_now(scene: &Scene<'_>, (first, last): (u64, u64), gains: u64) -> bool {
    is_due(gains, last.saturating_sub(first), scene.now.saturating_sub(last))
}

/// Whether something that has gained `gains` times between two serials is still at it. What follows
/// the end of training, such as an evaluation, does not count as its having stopped.
pub fn is_still_growing(scene: &Scene<'_>, (first, last): (u64, u64), gains: u64) -> bool {
    const STEPS_OF_TRAINING: u64 = 8;

    let after = scene.history.backward_calls_since(last);
    let during = scene.history.backward_calls_since(first).saturating_sub(after);
    is_due_now(scene, (first, last), gains) || (during >= STEPS_OF_TRAINING && is_due(gains, during, after))
}

impl Finding {
    /// For bytes that came in `gains` equal parts, as the blocks of `repetition` did.
    pub(super) fn set_pace(&mut self, scene: &Scene<'_>, repetition: &Repetition, gains: u64) {
        let spacing = scene.rhythm().spacing(repetition);
        self.bytes_per_step = Some((self.bytes / gains / spacing).max(1));
        let word = scene.step_word(repetition.first_serial());
        // With no training to count steps by, only those that leak are seen.
        self.step_name = if word == "step" || spacing > 1 { word } else { "such iteration" };
        if spacing > 1 {
            self.say(format!("That is about one {word} in {}.", number(spacing)));
        }
        self.set_hourly_rate(self.bytes / gains, repetition.steps(), repetition.times());
    }

    /// For `gains` of `each` bytes, from the first of these times to the last.
    pub(super) fn set_hourly_rate(&mut self, each: u64, gains: u64, (first, last): (u64, u64)) {
        let span = last.saturating_sub(first);
        if span >= SHORTEST_TIMED_US && gains > 1 && each > 0 {
            let rate = (each as f64 * (gains - 1) as f64 * HOUR_US as f64 / span as f64) as u64;
            (self.bytes_per_hour, self.lasted_us) = (Some(rate), span);
            self.say(format!("It has gone on for {}, at {} an hour.", duration(seconds(span)), size(rate)));
        }
    }
}
