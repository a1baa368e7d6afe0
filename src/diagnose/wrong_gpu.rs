//! Ranks that have put memory, or only a context, on another rank's GPU.

use std::collections::BTreeMap;

use super::finding::{Finding, Kind, Severity};
use super::scene::{Refusal, Scene};
use crate::model::{Device, Job, Neighbour, Relation, Tenancy};
use crate::trace::Lookup;
use crate::units::{ranges, size};

/// In a run that fitted, strays are a warning from this share of the card, and a note below it.
const WORTH_A_WARNING: f64 = 0.05;

pub fn find(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    let others = || refusal.neighbours.iter().filter(|neighbour| neighbour.relation != Relation::Itself);
    // What the ledgers do not explain is the contexts, which all cost about the same.
    let unexplained =
        refusal.breakdown.outside?.saturating_sub(others().filter_map(|neighbour| neighbour.bytes).sum());
    let context = match refusal.breakdown.context {
        0 => unexplained / (1 + others().filter(|neighbour| neighbour.cached_bytes.is_some()).count() as u64),
        measured => measured,
    };
    let mut finding = describe(
        refusal.neighbours.iter().filter(|it| it.meant_device.is_some()).cloned().collect(),
        scene.device,
        context,
    )?;
    scene.locate(&mut finding, []);
    Some(finding)
}

/// For a job that did not fail: the most that strays had on each other rank's GPU.
pub fn survey(job: &mut Job, tenancy: &Tenancy, lookup: &mut Lookup) -> Option<Finding> {
    let mut by_card = BTreeMap::<String, (usize, u32, Vec<Neighbour>)>::new();
    for index in 0..job.processes.len() {
        let process = &job.processes[index];
        let visits = process
            .devices
            .iter()
            .filter(|&(&ordinal, _)| tenancy.meant_device(job, index, ordinal).is_some());
        // With nothing but a context, it has no peak.
        let at_its_most = |it: &Device| if it.peak().bytes > 0 { it.peak().moment.time } else { it.end.time };
        let visits: Vec<_> = visits
            .filter_map(|(&ordinal, it)| {
                Some((
                    ordinal,
                    it.card.clone()?.uuid,
                    process.identity.started_us.saturating_add(at_its_most(it)),
                ))
            })
            .collect();
        for (ordinal, uuid, time_us) in visits {
            let stray = job.presence(tenancy, (index, ordinal), time_us, lookup);
            by_card.entry(uuid).or_insert((index, ordinal, Vec::new())).2.extend(stray);
        }
    }
    let findings = by_card.into_values().filter_map(|(index, ordinal, strays)| {
        let process = &job.processes[index];
        let device = &process.devices[&ordinal];
        let mut finding =
            describe(strays, ordinal, device.outlook.context_cost(device.end.time).unwrap_or(0))?;
        let matters = finding.bytes as f64 >= WORTH_A_WARNING * device.total()? as f64;
        finding.severity = if matters { Severity::Warning } else { Severity::Note };
        (finding.pid, finding.rank, finding.device) = (process.identity.pid, process.rank(), Some(ordinal));
        Some(finding)
    });
    // Every node of a job says the same.
    findings.max_by_key(|finding| finding.bytes)
}

fn describe(strays: Vec<Neighbour>, device: u32, context: u64) -> Option<Finding> {
    let first = strays.first()?;
    let allocated: u64 = strays.iter().filter_map(|stray| stray.bytes).sum();
    let mut finding = Finding::new(
        Kind::WrongGpu,
        allocated + context * strays.len() as u64,
        "ranks are using another rank's GPU",
    );
    let (ranks, meant) = (
        ranges(strays.iter().filter_map(|it| it.rank)),
        ranges(strays.iter().filter_map(|it| it.meant_device)),
    );
    let who = if strays.len() == 1 {
        format!("Rank {ranks}, whose own GPU is {meant}, has")
    } else {
        format!("Ranks {ranks}, whose own GPUs are {meant}, have")
    };
    let each = if context > 0 { format!(" of about {}", size(context)) } else { String::new() };
    finding.say(match (allocated, strays.len()) {
        (0, 1) => format!("{who} a CUDA context{each} on GPU {device}."),
        (0, _) => format!("{who} a CUDA context{each} each on GPU {device}."),
        _ => format!("{who} {} on GPU {device}, and contexts{each} besides.", size(allocated)),
    });

    finding.fix = match first.is_loaded {
        true => "Pass map_location=\"cpu\", or the rank's own GPU, when loading. A checkpoint goes back to the GPU that it was saved from.",
        false => "Call torch.cuda.set_device(local_rank) before anything else uses CUDA, and name no other device.",
    }
    .into();
    strays.iter().for_each(|stray| finding.add_sites(stray.sites.iter().take(2).cloned()));
    finding.culprit_sites = finding.sites.len();
    finding.neighbours = strays;
    Some(finding)
}
