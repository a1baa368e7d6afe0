//! Bars, charts and text. Each part of a bar has a glyph of its own, so colour is never needed.

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};

use crate::clock::now_us;
use crate::model::TimeSeries;
use crate::model::live::{CardUsage, Growth};
use crate::report::printable;
use crate::report::text::timeline;
use crate::units::{duration, seconds, size};

pub type Ink = (&'static str, Color);
pub const IN_USE: Ink = ("█", Color::Green);
pub const IDLE: Ink = ("▒", Color::Cyan);
pub const OUTSIDE: Ink = ("░", Color::Magenta);
pub const FREE: Ink = ("·", Color::DarkGray);
/// Free or outside: the two could not be told apart.
const UNMEASURED: Ink = (" ", Color::Reset);

/// All text from a recording passes through here.
pub fn text(words: impl AsRef<str>) -> Span<'static> {
    Span::raw(printable(words.as_ref()))
}

pub fn ink((glyph, colour): Ink, count: usize) -> Span<'static> {
    Span::styled(glyph.repeat(count), Style::new().fg(colour))
}

/// Cuts a line that is too wide. A cut figure would be a wrong one, so it goes whole.
pub fn clip(mut line: Line<'static>, width: usize) -> Line<'static> {
    if line.width() <= width {
        return line;
    }
    let mut is_in_figure = false;
    loop {
        let fits = line.width() < width;
        let Some(last) = line.spans.last_mut() else { break };
        let is_figure = |c: char| c.is_ascii_digit() || matches!(c, '.' | ',');
        match last.content.chars().next_back() {
            None => drop(line.spans.pop()),
            Some(c) if fits && !(is_in_figure && is_figure(c)) => break,
            Some(c) => {
                is_in_figure = is_figure(c);
                last.content.to_mut().pop();
            }
        }
    }
    line.push_span("…");
    line
}

/// `words` in exactly `width` columns.
pub fn cell(words: &str, width: usize) -> Span<'static> {
    let line = clip(text(words).into(), width);
    Span::raw(format!("{line}{}", " ".repeat(width.saturating_sub(line.width()))))
}

pub fn wrap(words: &str, indent: usize, width: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::<Line<'static>>::new();
    for word in words.split(' ').map(text) {
        match lines.last_mut().filter(|line| line.width() + 1 + word.width() <= width) {
            Some(line) => line.extend([" ".into(), word]),
            None => lines.push(vec![" ".repeat(indent).into(), word].into()),
        }
    }
    lines
}

pub fn rule(title: &str, width: usize) -> Line<'static> {
    let title = text(format!(" {title} ")).bold();
    let rest = "─".repeat(width.saturating_sub(2 + title.width()));
    vec!["──".dim(), title, rest.dim()].into()
}

/// The whole width is the card.
pub fn bar(usage: &CardUsage, width: usize) -> Vec<Span<'static>> {
    let Some(total) = usage.total else { return vec![cell("", width + 2)] };
    let cells = |bytes: u64| (bytes as f64 / total as f64 * width as f64).round() as usize;
    // Each part is rounded alone, or a small one would come and go as its neighbour grows.
    let used = cells(usage.in_use).max(usize::from(usage.in_use > 0)).min(width);
    let held = (used + cells(usage.idle)).min(width);
    let taken = (held + cells(usage.outside.unwrap_or(0))).min(width);
    let rest = if usage.outside.is_some() { FREE } else { UNMEASURED };
    let parts = [(IN_USE, used), (IDLE, held - used), (OUTSIDE, taken - held), (rest, width - taken)];
    ["[".dim()].into_iter().chain(parts.map(|(part, count)| ink(part, count))).chain(["]".dim()]).collect()
}

/// From the top row down, on a scale from zero to the peak.
pub fn chart(series: &TimeSeries, width: usize, height: usize) -> Vec<Span<'static>> {
    let highs = if series.extents.is_empty() { vec![Some(0); width] } else { series.highs(width) };
    timeline::rows(&highs, height).into_iter().map(Stylize::blue).collect()
}

pub fn growth(growth: Option<Growth>) -> Span<'static> {
    match growth {
        None => "reading…".dim(),
        Some(Growth::TooEarly) => "just begun".dim(),
        Some(Growth::Steady) => "steady".into(),
        Some(Growth::Unclear) => "no clear trend".into(),
        Some(Growth::Rising { bytes_per_second, over }) => {
            let (unit, seconds) = match seconds(over) {
                ..60.0 => ("s", 1.0),
                ..3600.0 => ("min", 60.0),
                _ => ("h", 3600.0),
            };
            format!("+{}/{unit}", size((bytes_per_second * seconds).ceil() as u64)).yellow().bold()
        }
    }
}

/// In whole seconds, since decimals would only flicker.
pub fn span_of_time(microseconds: u64) -> String {
    match microseconds / 1_000_000 {
        whole @ 1..100 => format!("{whole} s"),
        _ => duration(seconds(microseconds)),
    }
}

pub fn ago(then: u64) -> String {
    match now_us().saturating_sub(then) {
        ..1_000_000 => "now".to_owned(),
        elapsed => format!("{} ago", span_of_time(elapsed)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_shown_whole_or_not_at_all() {
        let clipped = [20, 11, 8, 1].map(|width| clip("rank 1023 is big".into(), width).to_string());
        assert_eq!(clipped, ["rank 1023 is big", "rank 1023 …", "rank …", "…"]);
    }
}
