//! Lays text out in 80 columns, and keeps a recording's strings from controlling the terminal.

use std::path::Path;

use crate::model::Site;
pub use crate::units::shorten;

pub const WIDTH: usize = 80;
const LONGEST_COMMAND: usize = 50;
const LONGEST_PATH: usize = 36;

#[derive(Default)]
pub struct Page(String);

pub fn printable(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().flat_map(|c| if is_unsafe(c) { c.escape_default().collect() } else { vec![c] }).collect()
}

impl Page {
    pub fn line(&mut self, indent: usize, text: &str) {
        self.0 += &format!("{:indent$}{}\n", "", printable(text).trim_end());
    }

    /// `text`, and as much of `extra` as fits after it.
    pub fn line_with_extra(&mut self, indent: usize, text: &str, extra: &str) {
        const SHORTEST_USEFUL: usize = 10;
        let room = WIDTH.saturating_sub(indent + text.chars().count() + 2);
        let extra = if room < SHORTEST_USEFUL { String::new() } else { shorten(extra, room) };
        self.line(indent, &format!("{text}  {extra}"));
    }

    /// Wraps at spaces. A word is never split, so that a path can be copied.
    pub fn paragraph(&mut self, indent: usize, text: &str) {
        let hanging = indent + if text.starts_with("- ") { 2 } else { 0 };
        let (mut line, mut margin) = (String::new(), indent);
        for word in text.split(' ') {
            if !line.is_empty() && margin + line.chars().count() + 1 + word.chars().count() > WIDTH {
                self.line(margin, &std::mem::take(&mut line));
                margin = hanging;
            }
            line += if line.is_empty() { "" } else { " " };
            line += word;
        }
        self.line(margin, &line);
    }

    /// One blank line, however often it is asked for.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    pub fn finish(self) -> String {
        format!("{}\n", self.0.trim_end())
    }
}

pub fn command(arguments: &[String]) -> String {
    let program = arguments.first().map(|path| path.rsplit('/').next().unwrap_or(path));
    let words: Vec<&str> =
        program.into_iter().chain(arguments.iter().skip(1).flat_map(|it| it.split_whitespace())).collect();
    shorten(&words.join(" "), LONGEST_COMMAND)
}

/// `file:line`, with the file relative to `directory` or to its package.
pub fn place(site: &Site, directory: &str) -> String {
    let Some(line) = site.line else {
        return format!(
            "{} in {}",
            shorten(&site.function, LONGEST_PATH),
            site.file.rsplit('/').next().unwrap_or_default()
        );
    };
    let in_package = site.file.rsplit_once("-packages/").map(|(_, inside)| inside);
    let mut file = in_package
        .or_else(|| Path::new(&site.file).strip_prefix(directory).ok()?.to_str())
        .unwrap_or(&site.file);
    while let Some((_, rest)) = file.split_once('/').filter(|_| file.chars().count() > LONGEST_PATH) {
        file = rest;
    }
    format!("{file}:{line}")
}

/// What to show beside a place: its code, or else its function.
pub fn gloss(site: &Site) -> String {
    match (&site.source, site.line) {
        (Some(source), _) => source.clone(),
        (None, Some(_)) => format!("in {}", site.function),
        (None, None) => String::new(),
    }
}

/// A list of sites, with their code aligned.
pub fn sites(page: &mut Page, indent: usize, sites: &[Site], directory: &str) {
    let places: Vec<String> = sites.iter().map(|site| place(site, directory)).collect();
    let width = places.iter().map(|place| place.chars().count()).max().unwrap_or(0);
    for (site, place) in sites.iter().zip(places) {
        page.line_with_extra(indent, &format!("{place:width$}"), &gloss(site));
    }
}
