//! The gate: whether a run has anything against it, and whether its recording could have shown that.

mod inconclusive;

use crate::explain::{Finding, Question, Severity, findings};
use crate::model::{Device, Job, Process, ProcessFilter};
use crate::report::text::page::{self, Page};
use crate::trace::Lookup;
use crate::units::{counted, number, process_name, size};

/// Of each list, this many are shown.
const SHOWN: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Failed,
    /// Nothing was found, and something that is not in the recording might have been.
    Inconclusive,
}

/// The most that one process had in use on one GPU.
struct Peak<'a> {
    process: &'a Process,
    device: u32,
    at_least: u64,
    at_most: u64,
}

impl<'a> Peak<'a> {
    /// The peaks of tensors and of the driver outlast a gap in the events. That of their mix does not.
    fn of(process: &'a Process, ordinal: u32, device: &Device) -> Self {
        let (seen, has_tensors) = (device.peak().bytes, device.tensor_allocations > 0);
        let at_least = seen.max(if has_tensors { device.tensor_peak } else { device.driver_peak });
        let at_most = match device.segments_peak {
            _ if process.gaps.is_empty() => at_least,
            0 => device.driver_peak + device.tensor_peak,
            _ => device.driver_peak,
        };
        Self { process, device: ordinal, at_least, at_most: at_most.max(at_least) }
    }

    fn place(&self) -> String {
        format!("GPU {} of {}", self.device, name(self.process))
    }

    fn in_words(&self) -> String {
        format!("{}{}", if self.at_most > self.at_least { "at least " } else { "" }, size(self.at_least))
    }
}

fn name(process: &Process) -> String {
    process_name(process.rank(), process.identity.pid)
}

pub fn check(job: &mut Job, filter: ProcessFilter, max_peak: Option<u64>) -> (Outcome, String) {
    let findings = findings(job, &mut Lookup::new(&job.folder), Question::None);
    let chosen: Vec<&Process> = job.processes.iter().filter(|it| filter.includes(it)).collect();
    let serious = findings.iter().filter(|finding| finding.severity != Severity::Note);
    let owner = |finding: &Finding| {
        chosen.iter().copied().find(|it| (it.identity.pid, it.rank()) == (finding.pid, finding.rank))
    };
    let serious: Vec<(&Finding, &Process)> = serious.filter_map(|it| Some((it, owner(it)?))).collect();

    let mut peaks: Vec<Peak<'_>> = chosen
        .iter()
        .flat_map(|process| process.devices.iter().map(|(&ordinal, it)| Peak::of(process, ordinal, it)))
        .filter(|peak| peak.at_least > 0)
        .collect();
    peaks.sort_by_key(|peak| std::cmp::Reverse(peak.at_least));
    let limit = max_peak.unwrap_or(u64::MAX);
    let over = &peaks[..peaks.partition_point(|peak| peak.at_least > limit)];

    let mut reasons = inconclusive::reasons(job, &chosen, filter.is_whole_job());
    if peaks.is_empty() && !chosen.is_empty() {
        reasons.push("No GPU memory was allocated.".to_owned());
    }
    reasons.extend(peaks.iter().filter(|peak| (peak.at_least..peak.at_most).contains(&limit)).map(|peak| {
        format!(
            "Events are missing, so the peak on {} is only known to lie between {} and {}. Raise VRAMWHY_MAX_SIZE.",
            peak.place(),
            size(peak.at_least),
            size(peak.at_most)
        )
    }));

    let (mut page, folder) = (Page::default(), job.folder.display());
    let outcome = if !serious.is_empty() || !over.is_empty() {
        page.paragraph(0, &format!("Failed: {folder}"));
        write_findings(&mut page, &serious, job.processes.len() > 1);
        let excesses = over.iter().map(|peak| {
            let (in_use, excess) = (peak.in_words(), size(peak.at_least - limit));
            format!("{in_use} was in use on {}: {excess} over the limit of {}.", peak.place(), size(limit))
        });
        write_list(&mut page, &excesses.collect::<Vec<_>>());
        let hint = match serious.is_empty() {
            true => format!("For the lines that held it: vramwhy report {folder} --at peak"),
            false => format!("For the fix: vramwhy report {folder}"),
        };
        page.paragraph(0, &hint);
        Outcome::Failed
    } else if let (Some(highest), true) = (peaks.first(), reasons.is_empty()) {
        page.paragraph(0, &format!("Passed: {folder} has no cause and no warning."));
        let room = max_peak.map(|limit| format!("; the limit is {}", size(limit)));
        let (in_use, place) = (highest.in_words(), highest.place());
        page.paragraph(0, &format!("The peak in use was {in_use}, on {place}{}.", room.unwrap_or_default()));
        Outcome::Passed
    } else {
        page.paragraph(0, &format!("Cannot judge {folder}:"));
        write_list(&mut page, &reasons);
        Outcome::Inconclusive
    };
    (outcome, page.finish())
}

fn write_list(page: &mut Page, items: &[String]) {
    items.iter().take(SHOWN).for_each(|item| page.paragraph(0, &format!("- {item}")));
    if items.len() > SHOWN {
        page.line(0, &format!("- And {} more.", number((items.len() - SHOWN) as u64)));
    }
}

/// The ranks of a job often all say the same, and are listed once.
fn write_findings(page: &mut Page, findings: &[(&Finding, &Process)], is_job: bool) {
    let mut groups = Vec::<(&Finding, &Process, u64)>::new();
    let gist = |finding: &Finding| (finding.kind, finding.severity, finding.sites.first().cloned());
    for &(finding, process) in findings {
        match groups.iter_mut().find(|(first, ..)| gist(first) == gist(finding)) {
            Some((.., others)) => *others += 1,
            None => groups.push((finding, process, 0)),
        }
    }
    for &(finding, process, others) in groups.iter().take(SHOWN) {
        let severity = if finding.severity == Severity::Cause { "Cause" } else { "Warning" };
        let whose = match others {
            0 if !is_job => String::new(),
            0 => format!(" ({})", name(process)),
            _ => format!(" ({}, and {} like it)", name(process), number(others)),
        };
        page.paragraph(0, &format!("- {severity}: {}{whose}. {}", finding.title, finding.summary));
        page::sites(page, 4, &finding.sites[..finding.sites.len().min(1)], &process.identity.directory);
    }
    if groups.len() > SHOWN {
        page.line(0, &format!("- And {}.", counted((groups.len() - SHOWN) as u64, "more finding")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_that_a_gap_may_have_passed_is_not_judged() {
        let outcome = |gaps: &[(u64, u64)], limit| {
            let mut device = Device {
                measured_total: Some(1000),
                tensor_allocations: 1,
                tensor_peak: 100,
                segments_peak: 140,
                driver_peak: 150,
                ..Device::default()
            };
            device.most_in_use.bytes = 110;
            let (devices, ending) = ([(0, device)].into(), crate::model::Ending::Exited(0));
            let processes = vec![Process { devices, ending, gaps: gaps.into(), ..Process::default() }];
            let mut job = Job { folder: "run".into(), runs: Vec::new(), processes, problems: Vec::new() };
            check(&mut job, ProcessFilter::default(), Some(limit)).0
        };
        let (limits, [failed, passed, inconclusive]) =
            ([109, 110, 149, 150], [Outcome::Failed, Outcome::Passed, Outcome::Inconclusive]);
        assert_eq!(limits.map(|limit| outcome(&[], limit)), [failed, passed, passed, passed]);
        assert_eq!(
            limits.map(|limit| outcome(&[(1, 2)], limit)),
            [failed, inconclusive, inconclusive, passed]
        );
    }
}
