//! The verdict, and the lesser findings.

use super::page::{self, Page};
use crate::diagnose::{Finding, Severity};
use crate::report::value::Report;
use crate::units::counted;

const IN_FULL: usize = 3;
const NOTES: usize = 3;

pub fn heading(finding: &Finding, report: &Report) -> String {
    let gpu = finding.device.map_or("The GPU".to_owned(), |index| format!("GPU {index}"));
    let whose = match finding.rank {
        _ if report.processes.len() < 2 => String::new(),
        Some(rank) => format!(" (rank {rank})"),
        None => format!(" (pid {})", finding.pid),
    };
    match finding.severity {
        Severity::Cause if finding.is_out_of_memory => {
            format!("{gpu} ran out of memory: {}{whose}", finding.title)
        }
        Severity::Cause => format!("{}{whose}", finding.title),
        Severity::Warning => format!("Warning: {}{whose}", finding.title),
        Severity::Note => format!("Note: {}{whose}", finding.title),
    }
}

fn culprit(page: &mut Page, finding: &Finding, report: &Report, most: usize) {
    let directory = report
        .processes
        .iter()
        .find(|process| process.pid == finding.pid)
        .map_or("", |process| &process.directory);
    page::sites(page, 6, &finding.sites[..finding.culprit_sites.min(most)], directory);
}

pub fn write_verdict(page: &mut Page, report: &Report) {
    let serious: Vec<&Finding> =
        report.findings.iter().filter(|finding| finding.severity != Severity::Note).collect();
    // The ranks of a job often all say the same.
    let mut distinct = Vec::<&Finding>::new();
    for finding in &serious {
        if !distinct
            .iter()
            .any(|seen| (seen.kind, seen.sites.first()) == (finding.kind, finding.sites.first()))
        {
            distinct.push(finding);
        }
    }
    for finding in distinct.iter().take(IN_FULL) {
        page.gap();
        page.paragraph(0, &heading(finding, report));
        page.gap();
        page.paragraph(2, &finding.summary);
        culprit(page, finding, report, 3);
        page.paragraph(2, &format!("Fix: {}", finding.fix));
        finding.advice.iter().for_each(|advice| page.paragraph(2, advice));
    }
    if let more @ 1.. = serious.len() - distinct.len().min(IN_FULL) {
        page.gap();
        page.line(0, &format!("--json has {}.", counted(more as u64, "more finding")));
    }
}

pub fn write_notes(page: &mut Page, report: &Report) {
    for finding in report.findings.iter().filter(|finding| finding.severity == Severity::Note).take(NOTES) {
        page.gap();
        page.paragraph(0, &format!("{}. {}", heading(finding, report), finding.summary));
        culprit(page, finding, report, 1);
    }
}
