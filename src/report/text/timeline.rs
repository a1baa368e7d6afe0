//! Bytes in use over time, in block characters.

use super::page::{Page, Tone};
use crate::report::{Device, Outline, Process};
use crate::units::{duration, size};

const HEIGHT: usize = 3;

/// From the top row down, on a scale from zero to the highest. `?` stands where events are missing.
pub fn rows(highs: &[Option<u64>], height: usize) -> Vec<String> {
    const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let peak = highs.iter().flatten().copied().max().unwrap_or(0).max(1);
    let glyph = |high: Option<u64>, row: usize| match high {
        None if row == 0 => '?',
        None => ' ',
        Some(bytes) => {
            let eighths = (u128::from(bytes) * 8 * height as u128).div_ceil(peak.into()) as usize;
            EIGHTHS[eighths.saturating_sub(8 * row).min(8)]
        }
    };
    (0..height).rev().map(|row| highs.iter().map(|&high| glyph(high, row)).collect()).collect()
}

/// The time axis, with a cross under the last out-of-memory error.
fn axis(oom_seconds: Option<f64>, outline: &Outline) -> String {
    let width = outline.highs.len();
    let column = |seconds: f64| (seconds / outline.seconds * width as f64) as usize;
    let marked = oom_seconds.map(|seconds| column(seconds).min(width - 1));
    (0..width).map(|column| if Some(column) == marked { '×' } else { '─' }).collect()
}

pub fn write(page: &mut Page, device: &Device, process: &Process) {
    let outline = &device.outline;
    let Some(highest @ 1..) = outline.highs.iter().flatten().copied().max() else { return };
    let oom = process.oom.as_ref().filter(|oom| oom.call.device == Some(device.index));
    let mut keys = Vec::new();
    if oom.is_some() {
        keys.push("× out of memory");
    }
    if outline.highs.contains(&None) {
        keys.push("? not recorded");
    }
    let keys = if keys.is_empty() { String::new() } else { format!(" ({})", keys.join(", ")) };
    page.gap();
    let heading = format!("GPU {} in use over {}{keys}", device.index, duration(outline.seconds));
    page.in_tone(Tone::Heading, |page| page.line(0, &heading));
    page.in_tone(Tone::Code, |page| {
        for (index, row) in rows(&outline.highs, HEIGHT).iter().enumerate() {
            let (label, tick) = if index == 0 { (size(highest), '┤') } else { (String::new(), '│') };
            page.line(2, &format!("{label:>9} {tick}{row}"));
        }
        page.line(2, &format!("{:>9} └{}", 0, axis(oom.map(|it| it.call.time_seconds), outline)));
    });
}
