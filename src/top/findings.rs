//! The findings of a running job, and their pane.

use std::collections::HashSet;
use std::path::Path;

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;

use super::paint::{self, ago, text};
use super::view::Entry;
use crate::clock::now_us;
use crate::explain::{Finding, Question, Severity, findings};
use crate::model::{Ending, Job};
use crate::report::{Severities, alike_findings, page};
use crate::units::{counted, process_name};

#[derive(Default)]
pub struct Findings {
    /// The verdict first.
    items: Vec<Item>,
    /// In microseconds of Unix time.
    as_of: u64,
}

struct Item {
    finding: Finding,
    /// The culprit's line and its code.
    culprit: Option<String>,
    /// How many other findings are of this kind and line.
    alike: u64,
}

#[derive(Default)]
pub struct Diagnoser {
    vanished: HashSet<(u32, u64)>,
}

impl Diagnoser {
    /// Reads the whole job, so the caller must set a pace.
    pub fn diagnose(&mut self, folder: &Path) -> Findings {
        let as_of = now_us();
        let Some(job) = self.read(folder) else { return Findings::default() };
        let mut items = Vec::new();
        let findings = findings(&job, Question::None);
        for (finding, alike) in alike_findings(&findings, Severities::Apart) {
            let process = job.processes.iter().find(|process| process.identity.pid == finding.pid);
            let directory = process.map_or("", |process| &process.identity.directory);
            let site = finding.sites.first().filter(|_| finding.culprit_sites > 0);
            let culprit = site.map(|site| format!("{}  {}", page::place(site, directory), page::gloss(site)));
            items.push(Item { finding: finding.clone(), culprit, alike });
        }
        Findings { items, as_of }
    }

    /// A process that exits while the job is being read seems to have been killed. Only a reading
    /// begun after it had gone can tell.
    fn read(&mut self, folder: &Path) -> Option<Job> {
        loop {
            let job = Job::read(folder, None).ok()?;
            let known = self.vanished.len();
            let vanished = job.processes.iter().filter(|process| process.ending == Ending::Vanished);
            self.vanished.extend(vanished.map(|it| (it.identity.pid, it.identity.started_us)));
            if self.vanished.len() == known {
                return Some(job);
            }
        }
    }
}

impl Item {
    fn heading(&self) -> Line<'static> {
        let finding = &self.finding;
        let (label, colour) = match finding.severity {
            Severity::Cause if finding.is_out_of_memory => ("Out of memory: ", Color::Red),
            Severity::Cause => ("", Color::Red),
            Severity::Warning => ("Warning: ", Color::Yellow),
            Severity::Note => ("Note: ", Color::Reset),
        };
        let others = if self.alike > 0 { format!(", and {} alike", self.alike) } else { String::new() };
        let heading =
            format!("{label}{} ({}{others})", finding.title, process_name(finding.rank, finding.pid));
        text(heading).style(Style::new().fg(colour)).bold().into()
    }

    fn body(&self, width: usize) -> Vec<Line<'static>> {
        let paragraph = |words: &str| paint::wrap(words, 2, width);
        let culprit = self.culprit.iter().map(|culprit| text(format!("    {culprit}")).into()).collect();
        [paragraph(&self.finding.summary), culprit, paragraph(&format!("Fix: {}", self.finding.fix))].concat()
    }
}

impl Findings {
    /// Whether the verdict is about `entry`.
    pub(super) fn blames(&self, entry: &Entry) -> bool {
        self.items.first().is_some_and(|Item { finding, .. }| {
            finding.severity != Severity::Note
                && (finding.pid, finding.rank) == (entry.pid, entry.rank)
                && finding.device.is_none_or(|device| entry.key.1 == Some(device))
        })
    }

    /// The rows that would show all of it.
    pub(super) fn height(&self, width: usize) -> usize {
        let rows: usize = self.items.iter().map(|item| 1 + item.body(width).len()).sum();
        rows + usize::from(rows > 0)
    }

    /// Every heading comes before any body.
    pub(super) fn lines(&self, width: usize, height: usize) -> Vec<Line<'static>> {
        if height < 2 {
            return self.items.iter().take(height).map(Item::heading).collect();
        }
        let count = counted(self.items.len() as u64, "finding");
        let more = if self.height(width) > height { "; in full: vramwhy report" } else { "" };
        let mut lines = vec![paint::rule(&format!("{count}, as of {}{more}", ago(self.as_of)), width)];
        let mut spare = (height - 1).saturating_sub(self.items.len());
        for item in self.items.iter().take(height - 1) {
            let mut body = item.body(width);
            if body.len() > spare {
                body.truncate(spare);
                body.last_mut().into_iter().for_each(|last| last.push_span(" …"));
            }
            spare -= body.len();
            lines.push(item.heading());
            lines.append(&mut body);
        }
        lines
    }
}
