//! A run that did not run out of memory: is it on its way to?

use super::finding::Kind;
use super::pace::HOUR_US;
use super::scene::Scene;
use super::*;
use crate::model::{History, Names};
use crate::units::{counted, duration};

/// Growth is a warning if the card would be full within this many times the run so far.
const HORIZON: u64 = 10;
/// Graphs and native memory that pile up are never wanted, so a slower leak of those counts too.
const HORIZON_OF_SURE_LEAKS: u64 = 200;
/// Growth of an hour or more is also a warning if the card would be full within a week.
const HORIZON_SECONDS: u64 = 7 * 24 * 3600;
/// Less than this share of the card is not mentioned at all.
const WORTH_A_NOTE: f64 = 0.002;

pub fn warnings(process: &mut Process, lookup: &mut Lookup) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (ordinal, device) in process.devices.clone() {
        let Some(total) = device.total() else { continue };
        let history = process.history(ordinal, process.last_position);
        let holders = process.holders_at(device.end.position);
        let now = late_peak(&history);
        let scene = Scene {
            process,
            names: Names::new(process, lookup),
            device: ordinal,
            budget: total,
            history: &history,
            holders: holders.as_ref(),
            tensors: history
                .all()
                .iter()
                .filter(|life| life.is_live_at(now))
                .map(|life| life.tensor)
                .collect(),
            now,
            refusal: None,
            explained: Default::default(),
        };
        let outside = device.reading.map_or(0, |reading| reading.outside);
        let room = total.saturating_sub(outside).saturating_sub(device.peak().bytes);
        let found = [
            reference_cycle::find(&scene),
            retained_graph::find(&scene),
            growing_container::find(&scene),
            native_leak::find(&scene),
        ];
        let worth_saying = found
            .into_iter()
            .flatten()
            .filter(|it| it.kind == Kind::NativeLeak || scene.share(it.bytes) >= WORTH_A_NOTE);
        findings
            .extend(worth_saying.map(|finding| forecast(Finding { device: Some(ordinal), ..finding }, room)));
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.bytes));
    findings
}

/// The highest point of the last tenth of the run. At the very end, a leak that a function's
/// variable held has gone with that function.
fn late_peak(history: &History) -> u64 {
    let recent = history.recent();
    let last_tenth = &recent[recent.len() - recent.len().div_ceil(10)..];
    last_tenth
        .iter()
        .max_by_key(|life| life.live_before + life.tensor.size)
        .map_or(0, |life| life.tensor.serial)
}

/// Says when the card will be full. A rule that has found a bound, or cannot tell, has said "note".
fn forecast(mut finding: Finding, room: u64) -> Finding {
    if finding.severity == Severity::Note {
        return finding;
    }
    finding.severity = Severity::Warning;
    let Some(rate) = finding.bytes_per_step.filter(|&rate| rate > 0) else { return finding };
    let left = room / rate;
    finding.steps_left = Some(left);
    finding.seconds_left =
        finding.bytes_per_hour.and_then(|rate| room.saturating_mul(3600).checked_div(rate));
    let time = finding.seconds_left.map(|left| format!(", or about {}", duration(left as f64)));
    let word = finding.step_name;
    finding.say(match left {
        0 => format!("The card has no room for another {word}."),
        _ => format!(
            "At this rate the card is full after {}{}.",
            counted(left, &format!("more {word}")),
            time.unwrap_or_default()
        ),
    });
    let horizon = match finding.kind {
        Kind::NativeLeak => u64::MAX,
        Kind::RetainedGraph => HORIZON_OF_SURE_LEAKS,
        _ => HORIZON,
    };
    let is_near_by_the_clock =
        finding.lasted_us >= HOUR_US && finding.seconds_left.is_some_and(|left| left <= HORIZON_SECONDS);
    if room > finding.bytes.saturating_mul(horizon) && !is_near_by_the_clock {
        finding.severity = Severity::Note;
        finding.say("This may be a leak, or only a buffer that is still filling.");
    }
    finding
}
