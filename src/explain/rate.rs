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
    let Some(rate) = diagnosis.rate else { return };
    if rate.spacing > 1 {
        words.say(format!("That is about one {} in {}.", unit_name(rate.unit), number(rate.spacing)));
    }
    if let Some(hourly) = rate.bytes_per_hour {
        let lasted = duration(seconds(rate.lasted_us));
        words.say(format!("It has gone on for {lasted}, at {} an hour.", size(hourly)));
    }
}

pub fn forecast(words: &mut Wording, diagnosis: &Diagnosis) {
    let Some((rate, forecast)) = diagnosis.rate.zip(diagnosis.forecast) else { return };
    let unit = unit_name(rate.unit);
    let time = forecast.seconds_left.map(|left| format!(", or about {}", duration(left as f64)));
    let steps = counted(forecast.steps_left, &format!("more {unit}"));
    words.say(match forecast.steps_left {
        0 => format!("The card has no room for another {unit}."),
        _ => format!("At this rate the card is full after {steps}{}.", time.unwrap_or_default()),
    });
    if diagnosis.severity == Severity::Note {
        words.say("This may be a leak, or only a buffer that is still filling.");
    }
}
