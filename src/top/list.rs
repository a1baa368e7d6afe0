//! The rows of the list: a GPU, and under it each process that uses it.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::paint::{self, cell, text};
use super::view::{Entry, Gpu};
use crate::units::{process_name, size};

const LABEL: usize = 14;
const SIZE: usize = 9;
const GROWTH: usize = 14;

/// The widths of the bar and of the sparkline. A narrow screen loses the sparkline, then the bar.
fn widths(width: usize) -> (usize, usize) {
    match width.saturating_sub(LABEL + SIZE + GROWTH + 7) {
        room @ 24.. => (room - room / 3, room / 3),
        room @ 6.. => (room, 0),
        _ => (0, 0),
    }
}

/// As much of a UUID as `CUDA_VISIBLE_DEVICES` and a search of `nvidia-smi -L` usually need.
fn short_id(gpu: &Gpu) -> String {
    gpu.id.chars().take(LABEL - 2).collect()
}

pub fn gpu_row(gpu: &Gpu, width: usize) -> Line<'static> {
    let mut line = Line::from(cell(&short_id(gpu), LABEL).bold());
    let name = gpu.host.as_ref().unwrap_or(&gpu.name);
    let Some(usage) = &gpu.usage else {
        line.push_span(text(format!("{name}  no recorded process is on it now").trim_start()).dim());
        return line;
    };
    if let (bar @ 1.., _) = widths(width) {
        line.extend(paint::bar(usage, bar));
    }
    line.push_span(format!("{:>SIZE$}", size(usage.in_use)));
    line.extend(usage.total.map(|total| Span::raw(format!(" of {}", size(total)))));
    line.push_span(text(format!("  {name}")).dim());
    line
}

pub fn entry_row(entry: &Entry, is_selected: bool, width: usize) -> Line<'static> {
    let marker = if is_selected { '>' } else { ' ' };
    let label = cell(&format!("{marker} {}", process_name(entry.rank, entry.pid)), LABEL - 1);
    let mut line = Line::from(vec![if is_selected { label.reversed() } else { label }, " ".into()]);
    if let Some(over) = &entry.over {
        line.push_span(if entry.is_failure { text(over).red() } else { text(over).dim() });
        return line;
    }
    let (bar, sparkline) = widths(width);
    if bar > 0 {
        line.extend(paint::bar(&entry.usage, bar));
    }
    line.push_span(format!("{:>SIZE$} ", size(entry.usage.in_use)));
    if sparkline > 0 {
        line.extend(paint::chart(&entry.series, sparkline, 1));
        line.push_span("  ");
    }
    line.push_span(paint::growth(entry.growth));
    line
}
