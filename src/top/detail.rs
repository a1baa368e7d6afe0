//! The pane of the selected process: its figures, its history and its top lines.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::paint::{self, FREE, IDLE, IN_USE, OUTSIDE, ago, cell, ink, span_of_time, text};
use super::view::{Entry, SourceLine};
use crate::clock::now_us;
use crate::model::live::Growth;
use crate::units::{counted, size};

/// The title and the figures.
pub const LEAST_HEIGHT: usize = 2;
const TALLEST_CHART: usize = 8;
const CAPTION: usize = 34;
/// Free memory is measured only when a process calls the driver. After this many microseconds, a
/// neighbour may well have changed it.
const FRESH: u64 = 10_000_000;

pub fn lines(entry: &Entry, width: usize, height: usize) -> Vec<Line<'static>> {
    let room = height.saturating_sub(LEAST_HEIGHT);
    let spare = room.saturating_sub(entry.lines.len());
    let chart_height = if room < 2 { 0 } else { spare.max((room / 2).min(3)).min(TALLEST_CHART) };
    let mut lines = vec![paint::rule(&title(entry), width), figures(entry)];
    lines.extend(history(entry, width, chart_height));
    lines.extend(top_lines(&entry.lines, room - chart_height));
    lines.truncate(height);
    lines
}

fn title(entry: &Entry) -> String {
    let rank = entry.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
    let device = entry.key.1.map(|ordinal| format!(", cuda:{ordinal}")).unwrap_or_default();
    format!("{rank}pid {}{device}: {}", entry.pid, entry.command)
}

fn figures(entry: &Entry) -> Line<'static> {
    let usage = &entry.usage;
    let mut line = Line::from(match (&entry.over, entry.is_running) {
        (Some(_), _) => "At its end: ",
        (None, false) => "At its last event: ",
        (None, true) => "",
    });
    let mut add = |part, words: String| line.extend([ink(part, 1), Span::raw(format!(" {words}  "))]);
    add(IN_USE, format!("{} in use", size(usage.in_use)));
    add(IDLE, format!("{} idle cache", size(usage.idle)));
    match usage.outside.zip(usage.free()) {
        _ if entry.over.is_some() => {}
        Some((outside, free)) => {
            let about = if now_us().saturating_sub(usage.measured_at) > FRESH { "~" } else { "" };
            add(OUTSIDE, format!("{about}{} outside", size(outside)));
            add(FREE, format!("{about}{} free", size(free)));
        }
        None => add(OUTSIDE, "outside: not measured".to_owned()),
    }
    line.spans.last_mut().into_iter().for_each(|last| *last = Span::raw(last.content.trim_end().to_owned()));
    line
}

/// The chart, with what it shows in words beside it.
fn history(entry: &Entry, width: usize, height: usize) -> Vec<Line<'static>> {
    let mut captions: Vec<Line<'static>> = vec![match entry.growth {
        None => "reading its history…".dim().into(),
        Some(_) => format!("peak {} in {}", size(entry.series.peak()), span_of_time(entry.age)).into(),
    }];
    if entry.over.is_none() {
        if let Some(Growth::Rising { over, .. }) = entry.growth {
            captions.push(paint::growth(entry.growth) + Span::raw(format!(" over {}", span_of_time(over))));
        } else if entry.growth.is_some() {
            captions.push(paint::growth(entry.growth).into());
        }
        if entry.usage.outside.is_some() {
            captions.push(format!("outside measured {}", ago(entry.usage.measured_at)).dim().into());
        }
    }
    let columns = width.saturating_sub(CAPTION + 2);
    let mut captions = captions.into_iter();
    let row = |chart: Span<'static>| {
        let start = if columns > 0 { vec![chart, "  ".into()] } else { Vec::new() };
        Line::from([start, captions.next().unwrap_or_default().spans].concat())
    };
    paint::chart(&entry.series, columns, height).into_iter().map(row).collect()
}

fn top_lines(all: &[SourceLine], height: usize) -> Vec<Line<'static>> {
    let (shown, rest) =
        all.split_at(if all.len() <= height { all.len() } else { height.saturating_sub(1).max(1) });
    let widest =
        |part: fn(&SourceLine) -> &String| shown.iter().map(|it| text(part(it)).width()).max().unwrap_or(0);
    let width = widest(|it| &it.what) + 2;
    let place_width = widest(|it| &it.label.place) + 2;
    let row = |SourceLine { bytes, what, label }: &SourceLine| {
        let bytes = Span::raw(format!("{:>9}  ", size(*bytes)));
        Line::from(vec![bytes, cell(what, width), cell(&label.place, place_width).bold(), text(&label.code)])
    };
    let smaller = (!rest.is_empty()).then(|| {
        let bytes = size(rest.iter().map(|it| it.bytes).sum());
        Line::from(format!("{bytes:>9}  in {}", counted(rest.len() as u64, "smaller row")).dim())
    });
    shown.iter().map(row).chain(smaller).take(height).collect()
}
