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

/// The process as a neighbour that `finding` names.
fn as_intruder<'a>(finding: &'a Finding, process: &Process) -> Option<&'a Neighbour> {
    let is_process = |it: &&Neighbour| (it.pid, it.rank) == (Some(process.pid), process.rank);
    let mut neighbours = finding.neighbours.iter().filter(is_process);
    neighbours.find(|it| it.meant_device.is_some() || it.sites.iter().any(|it| finding.sites.contains(it)))
}

/// The UUID of the card that `finding` is about. Each process has its own numbers for the cards.
fn card_of<'a>(finding: &Finding, report: &'a Report) -> Option<&'a String> {
    let process = report.processes.iter().find(|it| it.is_subject_of(finding))?;
    process.devices.iter().find(|it| Some(it.index) == finding.device)?.uuid.as_ref()
}

impl<'a> Blame<'a> {
    pub fn of(report: &'a Report, process: &Process, device: &Device) -> Self {
        let blame = |finding: &'a Finding| {
            if let Some(neighbour) = as_intruder(finding, process)
                && device.uuid.is_some()
                && device.uuid.as_ref() == card_of(finding, report)
            {
                let words =
                    neighbour.meant_device.map_or("crowds another process", |_| "on another rank's GPU");
                let lines = &neighbour.sites[..neighbour.sites.len().min(1)];
                return Some(Self { lines, intrusion: Some(words), ..Self::default() });
            }
            let outside = finding.kind.family == Family::OtherProcess;
            (process.is_subject_of(finding) && finding.device.is_none_or(|it| it == device.index)).then(
                || Self {
                    lines: if outside { &[] } else { &finding.sites[..finding.culprit_sites.min(CULPRITS)] },
                    idle: finding.kind.family == Family::Idle,
                    outside,
                    intrusion: None,
                },
            )
        };
        report.findings.iter().filter(|it| it.severity != Severity::Note).find_map(blame).unwrap_or_default()
    }
}
