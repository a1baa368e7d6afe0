//! The report for a terminal. What went wrong comes first.

mod findings;
pub(super) mod moment;
pub(super) mod page;
mod process;

use super::value::{Process, Report};
use crate::units::counted;
use page::Page;

/// With more processes than this, the rest get a line each.
const PROCESSES_IN_FULL: usize = 2;
const PROCESSES_LISTED: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// The largest rows of each moment.
    Summary,
    /// Every row.
    Full,
}

pub fn render(report: &Report, length: Length) -> String {
    let mut page = Page::default();
    let mut processes: Vec<&Process> = report.processes.iter().collect();
    processes.sort_by_key(|process| std::cmp::Reverse(interest(process)));
    let (in_full, others) = processes.split_at(processes.len().min(PROCESSES_IN_FULL));

    findings::write_verdict(&mut page, report);
    for process in in_full {
        process::write(&mut page, process, length);
    }
    if !others.is_empty() {
        page.gap();
        page.line(
            0,
            &format!(
                "{} used CUDA. See one with --pid N or --rank N:",
                counted(others.len() as u64, "more process")
            ),
        );
        others.iter().take(PROCESSES_LISTED).for_each(|other| page.line(2, &process::one_line(other)));
        if others.len() > PROCESSES_LISTED {
            page.line(2, &format!("and {} more", others.len() - PROCESSES_LISTED));
        }
    }
    findings::write_notes(&mut page, report);
    page.gap();
    // A launcher's own status is news only when it is not simply that of a process above.
    let is_news = |run: &&super::value::Run| report.processes.iter().all(|it| it.command != run.command);
    for run in
        report.runs.iter().filter(is_news).filter(|run| run.exit.is_failure || report.processes.is_empty())
    {
        page.paragraph(0, &format!("`{}` {}.", page::command(&run.command), run.exit.description));
    }
    report.notes.iter().flat_map(|note| note.lines()).for_each(|line| page.paragraph(0, line));
    page.finish()
}

/// The process that ran out of memory first is the likeliest to explain the others.
fn interest(process: &Process) -> (bool, i64, bool, u64) {
    let fatal = process.oom.as_ref().filter(|_| process.exit.is_failure);
    let failed_at =
        fatal.map_or(0, |oom| ((process.started_unix_seconds + oom.call.time_seconds) * 1e6) as i64);
    let peak = process.devices.iter().map(|device| device.driver.peak_bytes).sum();
    (fatal.is_some(), -failed_at, process.exit.is_failure, peak)
}
