//! All that the page shows of one process on one GPU.

use serde::Serialize;

use super::bands::Band;
use super::blame::Blame;
use super::detail::{Detail, MOMENTS, NOTES};
use super::index::Entry;
use super::moment::{self, Moment};
use super::timeline::{self, Timeline};
use crate::model::Process;
use crate::report::text::{self, findings};
use crate::report::{Device, Label, Options, Report, page, value};
use crate::units::counted;

pub struct Lane<'a> {
    report: &'a Report,
    process: &'a value::Process,
    device: Option<(&'a Device, Timeline)>,
    blame: &'a Blame<'a>,
    moments: Vec<Moment<'a>>,
}

#[derive(Serialize)]
struct View<'a> {
    command: String,
    host: Option<&'a str>,
    exit: &'a str,
    end: &'a str,
    blame: &'a Blame<'a>,
    /// Where there are several processes, the verdict may be about another.
    findings: Vec<String>,
    refusal: Option<Refusal>,
    notes: Vec<String>,
    is_reduced: bool,
    gpu: Option<Gpu<'a>>,
}

#[derive(Serialize)]
struct Refusal {
    request: String,
    bytes: Option<u64>,
    is_tensor: bool,
    free: Option<u64>,
    site: Option<Label>,
}

#[derive(Serialize)]
struct Gpu<'a> {
    index: u32,
    name: Option<&'a str>,
    total: Option<u64>,
    bands: &'a [Band],
    timeline: timeline::View<'a>,
    moments: Vec<moment::View<'a>>,
    moments_left_out: usize,
}

impl<'a> Lane<'a> {
    pub fn gather(
        model: &Process,
        entry: &'a Entry<'a>,
        timeline: Option<Timeline>,
        report: &'a Report,
        options: Options,
    ) -> Self {
        let device = entry.device.zip(timeline);
        let mut moments = Vec::new();
        if let Some((device, timeline)) = &device {
            moments = Moment::gather(model, device, &timeline.bands, options);
        }
        Self { report, process: &report.processes[entry.process], device, blame: &entry.blame, moments }
    }

    fn refusal(&self) -> Option<Refusal> {
        let ordinal = self.device.as_ref().map(|(device, _)| device.index);
        let oom =
            self.process.oom.as_ref().filter(|oom| oom.call.device.is_none_or(|it| Some(it) == ordinal))?;
        Some(Refusal {
            request: text::process::request(&oom.call),
            bytes: oom.call.requested_bytes,
            is_tensor: oom.call.is_tensor,
            free: oom.call.free_bytes,
            site: oom.call.sites.first().map(|site| Label::of(Some(site), &self.process.directory)),
        })
    }

    fn notes(&self, most: usize) -> Vec<String> {
        let failures = text::process::other_failures(self.process).into_iter().map(text::process::complaint);
        let mut notes: Vec<String> = failures.chain(self.process.notes.iter().cloned()).collect();
        if notes.len() > most {
            let more = counted(notes.split_off(most).len() as u64, "more note");
            notes.push(format!("--json has {more}."));
        }
        notes
    }

    pub fn view(&self, detail: Detail) -> impl Serialize {
        let process = self.process;
        let findings = self.report.findings.iter().filter(|finding| process.is_subject_of(finding));
        let shown = self.moments.len().min(detail.of(MOMENTS));
        View {
            command: page::command(&process.command),
            host: self.report.processes.iter().any(|it| it.host != process.host).then_some(&process.host),
            exit: &process.exit.description,
            end: process.end,
            blame: self.blame,
            findings: findings
                .take(if self.report.processes.len() > 1 { detail.of(NOTES) } else { 0 })
                .map(|finding| format!("{}. {}", findings::heading(finding, self.report), finding.summary))
                .collect(),
            refusal: self.refusal(),
            notes: self.notes(detail.of(NOTES)),
            is_reduced: detail != Detail::FULL,
            gpu: self.device.as_ref().map(|(device, timeline)| Gpu {
                index: device.index,
                name: device.name.as_deref(),
                total: device.total_bytes,
                bands: &timeline.bands.lines,
                timeline: timeline.view(detail),
                moments: self.moments[..shown].iter().map(|it| it.view(timeline, detail)).collect(),
                moments_left_out: self.moments.len() - shown,
            }),
        }
    }
}
