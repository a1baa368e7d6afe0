//! What the diagnosis holds against one lane. The pictures show that in warm colours.

use serde::Serialize;

use crate::explain::{Family, Finding, Severity};
use crate::model::{Neighbour, Site};
use crate::report::{Device, Process, Report};

const CULPRITS: usize = 3;

#[derive(Serialize, Default)]
pub struct Blame<'a> {
    #[serde(skip)]
    pub lines: &'a [Site],
    idle: bool,
    outside: bool,
    /// How it crowds another process, if it does.
    pub intrusion: Option<&'static str>,
}

fn is_about(finding: &Finding, process: &Process) -> bool {
    (finding.pid, finding.rank) == (process.pid, process.rank)
}

/// The lane as a neighbour that `finding` names. Each process has its own numbers for the cards.
fn as_intruder<'a>(
    finding: &'a Finding,
    report: &Report,
    process: &Process,
    device: &Device,
) -> Option<&'a Neighbour> {
    let is_named = |it: &Neighbour| {
        it.meant_device.is_some() || it.sites.iter().any(|site| finding.sites.contains(site))
    };
    let mut neighbours = finding.neighbours.iter();
    let neighbour =
        neighbours.find(|it| (it.pid, it.rank) == (Some(process.pid), process.rank) && is_named(it))?;
    let crowded = report.processes.iter().find(|it| is_about(finding, it))?;
    let card = crowded.devices.iter().find(|it| Some(it.index) == finding.device)?;
    (card.uuid.is_some() && card.uuid == device.uuid).then_some(neighbour)
}

impl<'a> Blame<'a> {
    pub fn of(report: &'a Report, process: &Process, device: &Device) -> Self {
        let blame = |finding: &'a Finding| {
            if let Some(neighbour) = as_intruder(finding, report, process, device) {
                let words =
                    neighbour.meant_device.map_or("crowds another process", |_| "on another rank's GPU");
                let lines = &neighbour.sites[..neighbour.sites.len().min(1)];
                return Some(Self { lines, intrusion: Some(words), ..Self::default() });
            }
            let outside = finding.kind.family == Family::OtherProcess;
            (is_about(finding, process) && finding.device.is_none_or(|it| it == device.index)).then(|| Self {
                lines: if outside { &[] } else { &finding.sites[..finding.culprit_sites.min(CULPRITS)] },
                idle: finding.kind.family == Family::Idle,
                outside,
                intrusion: None,
            })
        };
        report.findings.iter().filter(|it| it.severity != Severity::Note).find_map(blame).unwrap_or_default()
    }
}

/// The findings about `process` itself.
pub fn findings<'a>(report: &'a Report, process: &Process) -> impl Iterator<Item = &'a Finding> {
    report.findings.iter().filter(|finding| is_about(finding, process))
}
