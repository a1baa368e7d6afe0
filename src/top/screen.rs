//! Shares the terminal out among the panes, and keeps the selection in sight.

use std::path::Path;

use ratatui::Frame;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Text};

use super::findings::Findings;
use super::paint::{self, text};
use super::view::{Entry, Gpu, Key, View};
use super::{detail, list};
use crate::units::number;

#[derive(Clone, Copy)]
pub enum Move {
    By(isize),
    Pages(isize),
}

#[derive(Default)]
pub struct Screen {
    /// `None` until the folder has been read.
    pub view: Option<View>,
    pub findings: Findings,
    folder: String,
    has_colour: bool,
    /// `None` until a key is pressed, and the verdict's process is shown meanwhile.
    selected: Option<Key>,
    /// The first row of the list that is in sight, and how many are.
    scroll: usize,
    list_height: usize,
}

fn entries(view: &View) -> Vec<&Entry> {
    view.gpus.iter().flat_map(|gpu| &gpu.entries).collect()
}

impl Screen {
    pub fn new(folder: &Path, has_colour: bool) -> Self {
        Self { folder: folder.display().to_string(), has_colour, ..Self::default() }
    }

    fn place_in(&self, entries: &[&Entry]) -> usize {
        let is_wanted = |entry: &&Entry| {
            self.selected.map_or_else(|| self.findings.blames(entry), |key| key == entry.key)
        };
        entries.iter().position(is_wanted).unwrap_or(0)
    }

    pub fn select(&mut self, movement: Move) {
        let entries = self.view.as_ref().map(entries).unwrap_or_default();
        let steps = match movement {
            Move::By(steps) => steps,
            // With a GPU to each process, every other row is a GPU's.
            Move::Pages(pages) => pages * (self.list_height as isize / 2).max(1),
        };
        let place = self.place_in(&entries).saturating_add_signed(steps);
        self.selected = entries.get(place).or(entries.last()).map(|entry| entry.key);
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let area = frame.area();
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        let view = self.view.take();
        let lines = match &view {
            Some(view) if !view.gpus.is_empty() => self.job(view, width, height),
            _ => self.waiting(view.as_ref(), width, height),
        };
        self.view = view;
        frame.render_widget(Text::from_iter(lines.into_iter().map(|line| paint::clip(line, width))), area);
        if !self.has_colour {
            frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
    }

    fn heading(&self, state: &str) -> Line<'static> {
        vec!["vramwhy top".bold(), text(format!("  {state}  ")), text(&self.folder).dim()].into()
    }

    fn waiting(&self, view: Option<&View>, width: usize, height: usize) -> Vec<Line<'static>> {
        let news = if view.is_some() { "Waiting for a process to use CUDA." } else { "Reading…" };
        let mut lines = if height > 3 { vec![self.heading("q quits"), Line::default()] } else { Vec::new() };
        lines.extend(paint::wrap(news, 0, width));
        lines.extend(view.iter().flat_map(|it| &it.waiting).flat_map(|words| paint::wrap(words, 0, width)));
        lines
    }

    fn job(&mut self, view: &View, width: usize, height: usize) -> Vec<Line<'static>> {
        let entries = entries(view);
        let place = self.place_in(&entries);
        let (has_heading, has_keys) = (height >= 4, height >= 10);
        let room = height - usize::from(has_heading) - usize::from(has_keys);

        // Each pane gets its part, and what the other two cannot fill goes to the selected process.
        let rows = view.gpus.len() + entries.len();
        self.list_height = rows.min((room * 2 / 5).max(2)).min(room);
        let room = room - self.list_height;
        let findings_height =
            self.findings.height(width).min((room * 2).div_ceil(5).max(room.saturating_sub(8)));
        let left = room - findings_height;
        let detail_height = if left >= detail::LEAST_HEIGHT { left } else { 0 };

        let mut lines = Vec::from_iter(has_heading.then(|| self.heading(&process_counts(view))));
        lines.extend(self.list(view, entries[place], width));
        lines.extend(detail::lines(entries[place], width, detail_height));
        lines.resize(height - usize::from(has_keys) - findings_height, Line::default());
        lines.extend(self.findings.lines(width, findings_height));
        if has_keys {
            let position = format!("{} of {}", number(place as u64 + 1), number(entries.len() as u64));
            lines.resize(height - 1, Line::default());
            lines.push(format!("q quit  ↑↓ j k select ({position})  PgUp PgDn Home End").dim().into());
        }
        lines
    }

    fn list(&mut self, view: &View, selected: &Entry, width: usize) -> Vec<Line<'static>> {
        let mut rows = Vec::new();
        for gpu in &view.gpus {
            rows.push((gpu, None));
            rows.extend(gpu.entries.iter().map(|entry| (gpu, Some(entry))));
        }
        let is_selected = |entry: &Entry| entry.key == selected.key;
        let at = rows.iter().position(|(_, entry)| entry.is_some_and(is_selected)).unwrap_or(0);
        let lowest = (at + 1).saturating_sub(self.list_height);
        self.scroll = self.scroll.min(at.saturating_sub(1)).max(lowest).min(rows.len() - self.list_height);
        let row = |(index, &(gpu, entry)): (usize, &(&Gpu, Option<&Entry>))| match entry {
            // The top row always says which GPU those below it are on.
            Some(entry) if index > 0 || is_selected(entry) => {
                list::entry_row(entry, is_selected(entry), width)
            }
            _ => list::gpu_row(gpu, width),
        };
        rows[self.scroll..].iter().take(self.list_height).enumerate().map(row).collect()
    }
}

fn process_counts(view: &View) -> String {
    let counts = [(view.running, "running"), (view.unknown, "with no recorded exit"), (view.ended, "ended")];
    let present = counts.into_iter().filter(|&(count, _)| count > 0);
    present.map(|(count, state)| format!("{} {state}", number(count as u64))).collect::<Vec<_>>().join(", ")
}
