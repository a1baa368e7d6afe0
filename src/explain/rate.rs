//! How fast something grows, and when the card will be full.

use super::wording::Wording;
use crate::diagnose::{Diagnosis, Severity, Unit};
use crate::units::{counted, duration, number, seconds, size};

pub fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::Step => "step",
        Unit::Iteration => "iteration",
        Unit::LeakingIteration => "such iteration",
        Unit::Cycle => "cycle",
    }
}

pub fn describe(words: &mut Wording, diagnosis: &Diagnosis) {
    let Some(pace) = diagnosis.pace else { return };
    if pace.spacing > 1 {
        words.say(format!("That is about one {} in {}.", unit_name(pace.unit), number(pace.spacing)));
    }
    if let Some(rate) = pace.bytes_per_hour {
        words.say(format!(
            "It has gone on for {}, at {} an hour.",
            duration(seconds(pace.lasted_us)),
            size(rate)
        ));
    }
}

pub fn forecast(words: &mut Wording, diagnosis: &Diagnosis) {
    let Some((pace, forecast)) = diagnosis.pace.zip(diagnosis.forecast) else { return };
    let unit = unit_name(pace.unit);
    let time = forecast.seconds_left.map(|left| format!(", or about {}", duration(left as f64)));
    words.say(match forecast.steps_left {
        0 => format!("The card has no room for another {unit}."),
        left => format!(
            "At this rate the card is full after {}{}.",
            counted(left, &format!("more {unit}")),
            time.unwrap_or_default()
        ),
    });
    if diagnosis.severity == Severity::Note {
        words.say("This may be a leak, or only a buffer that is still filling.");
    }
}
