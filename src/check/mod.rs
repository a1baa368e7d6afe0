//! Passes or fails a run, or says that its recording is too incomplete to judge.

mod inconclusive;
mod peak;

use crate::explain::{Finding, Question, Severity, findings};
use crate::model::{Job, Process, ProcessFilter};
use crate::report::{Page, Severities, alike_findings, page};
use crate::units::{counted, number, process_name, size};
use peak::Peak;

/// Of each list, this many are shown.
const SHOWN: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Failed,
    /// Nothing was found, but the recording may have missed something.
    Inconclusive,
}

pub fn check(job: &Job, filter: ProcessFilter, max_peak: Option<u64>) -> (Outcome, String) {
    let findings = findings(job, Question::None);
    let chosen: Vec<&Process> = job.processes.iter().filter(|it| filter.includes(it)).collect();
    let serious: Vec<&Finding> =
        findings.iter().filter(|it| it.severity != Severity::Note && owner(it, &chosen).is_some()).collect();

    let gpus = chosen.iter().flat_map(|&process| process.devices.keys().map(move |&it| (process, it)));
    let mut peaks: Vec<Peak> = gpus.map(|(process, ordinal)| Peak::of(process, ordinal)).collect();
    peaks.retain(|peak| peak.at_least > 0);
    peaks.sort_by_key(|peak| std::cmp::Reverse(peak.at_least));
    let limit = max_peak.unwrap_or(u64::MAX);
    let over = &peaks[..peaks.partition_point(|peak| peak.at_least > limit)];

    let mut reasons = inconclusive::reasons(job, &chosen, filter.is_whole_job());
    for finding in findings.iter().filter(|it| it.bytes_per_step.is_some()) {
        if owner(finding, &chosen)
            .is_some_and(|it| it.is_snapshot() && it.devices.values().any(|it| it.total().is_none()))
        {
            reasons.push(format!(
                "Memory grows: {}. To weigh that, give the card's size with --capacity.",
                finding.title
            ));
        }
    }
    if peaks.is_empty() && !chosen.is_empty() {
        reasons.push("No GPU memory was allocated.".to_owned());
    }
    for peak in peaks.iter().filter(|peak| (peak.at_least..peak.at_most).contains(&limit)) {
        let [least, most] = [peak.at_least, peak.at_most].map(size);
        let doubt = format!("the peak on {} is only known to lie between {least} and {most}", peak.place);
        reasons.push(format!("Events are missing, so {doubt}. Raise VRAMWHY_MAX_SIZE."));
    }

    let mut page = Page::default();
    let folder = job.folder.display();
    let outcome = if !serious.is_empty() || !over.is_empty() {
        page.paragraph(0, &format!("Failed: {folder}"));
        write_findings(&mut page, &serious, &chosen, job.processes.len() > 1);
        let excesses = over.iter().map(|peak| {
            let in_use = peak.in_words();
            let excess = size(peak.at_least - limit);
            format!("{in_use} was in use on {}: {excess} over the limit of {}.", peak.place, size(limit))
        });
        write_list(&mut page, &excesses.collect::<Vec<_>>());
        if serious.is_empty() {
            page.paragraph(0, &format!("For the lines that held it: vramwhy report {folder} --at peak"));
        } else {
            page.paragraph(0, &format!("For the fix: vramwhy report {folder}"));
        }
        Outcome::Failed
    } else if reasons.is_empty()
        && let Some(highest) = peaks.first()
    {
        page.paragraph(0, &format!("Passed: {folder} has no cause and no warning."));
        let room = max_peak.map(|limit| format!("; the limit is {}", size(limit)));
        let in_use = highest.in_words();
        let place = &highest.place;
        page.paragraph(0, &format!("The peak in use was {in_use}, on {place}{}.", room.unwrap_or_default()));
        if chosen.iter().any(|it| it.is_snapshot() && !it.gaps.is_empty()) {
            page.paragraph(
                0,
                "That covers only the snapshot's trace, which begins with memory already in use.",
            );
        }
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

fn owner<'a>(finding: &Finding, chosen: &[&'a Process]) -> Option<&'a Process> {
    chosen.iter().copied().find(|it| (it.identity.pid, it.rank()) == (finding.pid, finding.rank))
}

fn write_findings(page: &mut Page, findings: &[&Finding], chosen: &[&Process], is_job: bool) {
    let groups = alike_findings(findings.iter().copied(), Severities::Apart);
    for &(finding, others) in groups.iter().take(SHOWN) {
        let name = process_name(finding.rank, finding.pid);
        let severity = if finding.severity == Severity::Cause { "Cause" } else { "Warning" };
        let whose = match others {
            0 if !is_job => String::new(),
            0 => format!(" ({name})"),
            _ => format!(" ({name}, and {} like it)", number(others)),
        };
        page.paragraph(0, &format!("- {severity}: {}{whose}. {}", finding.title, finding.summary));
        let directory = owner(finding, chosen).map_or("", |process| &process.identity.directory);
        page::sites(page, 4, &finding.sites[..finding.sites.len().min(1)], directory);
    }
    if groups.len() > SHOWN {
        page.line(0, &format!("- And {}.", counted((groups.len() - SHOWN) as u64, "more finding")));
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::{Failed, Inconclusive, Passed};
    use super::*;
    use crate::model::{Device, Ending};

    #[test]
    fn a_limit_that_a_gap_may_have_passed_is_not_judged() {
        let outcome = |gaps: &[(u64, u64)], limit| {
            let mut device = Device {
                measured_total: Some(1000),
                pools: vec![crate::model::PoolSummary { allocations: 1, ..Default::default() }],
                tensor_peak: 100,
                segments_peak: 140,
                driver_peak: 150,
                ..Device::default()
            };
            device.most_in_use.bytes = 110;
            let mut process = Process::default();
            process.devices.insert(0, device);
            process.ending = Ending::Exited(0);
            process.gaps = gaps.into();
            let processes = vec![process];
            let job = Job { folder: "run".into(), runs: Vec::new(), processes, problems: Vec::new() };
            check(&job, ProcessFilter::default(), Some(limit)).0
        };
        let limits = [109, 110, 149, 150];
        assert_eq!(limits.map(|limit| outcome(&[], limit)), [Failed, Passed, Passed, Passed]);
        assert_eq!(
            limits.map(|limit| outcome(&[(1, 2)], limit)),
            [Failed, Inconclusive, Inconclusive, Passed]
        );
    }
}
