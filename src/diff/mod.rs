//! What changed between two runs, or between two moments of one.

mod matching;
mod pairing;
mod rows;
pub mod text;
mod value;

use std::cmp::Reverse;

use anyhow::{Result, ensure};

use crate::explain::Finding;
use crate::model::{Ending, FailureOrder, Job, ProcessFilter};
use crate::report::{At, Options, Report, SCHEMA, When};
use crate::units::{duration, process_name, seconds};
use matching::{BytesBySite, SiteKey};
use rows::Aliases;
use value::{AFTER, BEFORE, Change, Diff, FindingChange, Gpu, Matched, SIDES, Source};

/// One moment of one run.
pub struct Side {
    report: Report,
    at: At,
    is_in_gap: bool,
}

impl Side {
    pub fn new(job: Job, at: At, filter: ProcessFilter) -> Self {
        let options = Options { at: Some(at), filter, ..Options::default() };
        let report = crate::report::build(&job, options);
        let is_shown = |pid| report.processes.iter().any(|shown| shown.pid == pid);
        let mut gaps =
            job.processes.iter().filter(|it| is_shown(it.identity.pid)).flat_map(|process| &process.gaps);
        let is_in_gap = matches!(at, At::Time(time) if gaps.any(|&(from, to)| from < time && time < to));
        Self { report, at, is_in_gap }
    }

    fn gpus(&self) -> Result<Vec<Gpu<'_>>> {
        let when = When::from(self.at);
        let folder = &self.report.folder;
        let mut gpus = Vec::new();
        for process in &self.report.processes {
            for device in &process.devices {
                let moment = device.moments.get(&when);
                let is_used = device.peak_in_use_bytes > 0 || moment.is_some_and(|it| !it.apart.is_empty());
                let is_compared = if when == When::Oom { moment.is_some() } else { is_used };
                if !is_compared {
                    continue;
                }
                let pid = process.pid;
                let is_readable = moment.is_some() || when == When::Time;
                ensure!(is_readable, "that moment of pid {pid} in {folder} can no longer be read.");
                gpus.push(Gpu {
                    pid,
                    host: &process.host,
                    rank: process.rank,
                    device: device.index,
                    time_seconds: moment.map(|moment| moment.time_seconds),
                    in_use_bytes: moment.map_or(0, |moment| moment.in_use_bytes),
                    process,
                    moment,
                });
            }
        }
        ensure!(!gpus.is_empty(), "there is nothing to compare: no GPU memory was allocated in {folder}.");
        Ok(gpus)
    }

    fn directory(&self, finding: &Finding) -> &str {
        let process = self.report.processes.iter().find(|process| process.is_subject_of(finding));
        process.map_or("", |process| &process.directory)
    }

    fn sites(&self, gpus: &[Gpu<'_>]) -> BytesBySite {
        let mut sites = BytesBySite::new();
        for gpu in gpus {
            for row in gpu.moment.iter().flat_map(|moment| moment.rows.iter().chain(&moment.apart)) {
                if let Some(site) = row.owner.as_ref().and_then(|owner| owner.site.as_ref()) {
                    *sites.entry(SiteKey::new(site, &gpu.process.directory)).or_default() += row.bytes;
                }
            }
        }
        for finding in &self.report.findings {
            for site in &finding.sites {
                sites.entry(SiteKey::new(site, self.directory(finding))).or_default();
            }
        }
        sites
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let At::Time(time) = self.at
            && self.is_in_gap
        {
            let time = duration(seconds(time));
            notes.push(format!("The events around {time} are missing, so the figures are from before then."));
        }
        notes.extend_from_slice(&self.report.notes);
        for process in &self.report.processes {
            if process.fate == FailureOrder::FailedFirst || process.exit.ending == Ending::Running {
                let name = process_name(process.rank, process.pid);
                notes.push(format!("{name} {}.", process.exit.description));
            }
            notes.extend_from_slice(&process.notes);
        }
        notes
    }
}

pub fn compare(sides: &[Side; 2], is_one_run: bool) -> Result<Diff<'_>> {
    let [before, after] = sides;
    let mut gpus = [before.gpus()?, after.gpus()?];
    let mut aliases = Aliases { partners: None };
    if !is_one_run {
        aliases.partners = Some(matching::partners(&before.sites(&gpus[BEFORE]), &after.sites(&gpus[AFTER])));
    }
    let pairs = pairing::pair_gpus(&mut gpus);
    let mut devices: Vec<_> = pairs.iter().map(|pair| rows::compare(pair, &aliases)).collect();
    devices.sort_by_key(|pair| (Reverse(pair.bytes.change_bytes.abs()), pair.after.rank, pair.after.device));

    let mut notes = Vec::new();
    if let Some(side) = pairs.iter().find_map(|pair| rows::side_without_roles(pair, &aliases)) {
        notes.push(format!(
            "Roles are not compared, since none are known {}. They come from a census, which a run takes \
             when it runs out of memory, or ends with 5% of the card in tensors.",
            SIDES[side].to_lowercase()
        ));
    }
    if devices.iter().flat_map(|pair| &pair.lines).any(|line| line.matched == Some(Matched::Guessed)) {
        notes.push(
            "The text of some lines is unknown, so they were paired by order and size. `vramwhy run` \
             saves the text of your own lines."
                .to_owned(),
        );
    }
    for (side, name) in sides.iter().zip(SIDES) {
        for note in side.notes() {
            let note = if is_one_run { note } else { format!("{name}: {note}") };
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }

    let [before, after] = [BEFORE, AFTER].map(|side| Source {
        folder: &sides[side].report.folder,
        moment: sides[side].at.into(),
        unpaired: gpus[side].clone(),
        at: sides[side].at,
    });
    let findings = if is_one_run { Vec::new() } else { compare_findings(sides, &aliases) };
    Ok(Diff { schema: SCHEMA, before, after, devices, findings, notes })
}

/// Two findings are one if they are of one kind and blame a common line. So the ranks of a job count once.
fn compare_findings<'a>(sides: &'a [Side; 2], aliases: &Aliases) -> Vec<FindingChange<'a>> {
    let mut groups = Vec::<(&Finding, Vec<_>, [Option<&Finding>; 2])>::new();
    for (index, side) in sides.iter().enumerate().rev() {
        for finding in &side.report.findings {
            let blamed = finding.sites.iter().take(finding.culprit_sites.max(1));
            let lines: Vec<_> = blamed.map(|site| aliases.of(index, site, side.directory(finding))).collect();
            let group = groups.iter().position(|(first, others, _)| {
                first.kind == finding.kind && (lines == *others || lines.iter().any(|it| others.contains(it)))
            });
            let group = group.unwrap_or_else(|| {
                groups.push((finding, lines, [None; 2]));
                groups.len() - 1
            });
            groups[group].2[index].get_or_insert(finding);
        }
    }
    let describe = |(_, _, [before, after]): (_, _, [Option<&'a Finding>; 2])| {
        let change = match (before, after) {
            (None, _) => Change::Appeared,
            (_, None) => Change::Went,
            _ => Change::Stayed,
        };
        FindingChange { change, before, after }
    };
    groups.into_iter().map(describe).collect()
}
