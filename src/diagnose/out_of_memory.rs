//! Explains a refused request: gathers every finding, and ranks them by what would have made it fit.

use vramwhy_format::Layer;

use super::finding::Kind;
use super::scene::{Refusal, Scene};
use super::*;
use crate::model::{Breakdown, Failed, Names};

/// Below this share of the card, nothing is the reason for filling it.
pub const SIGNIFICANT: f64 = 0.1;
/// Growth of this share is the cause even if one large request was more than it too.
const OVERWHELMING: f64 = 0.3;

pub fn explain(
    process: &mut Process,
    failed: &Failed,
    neighbours: &[Neighbour],
    lookup: &mut Lookup,
) -> Vec<Finding> {
    let failure = &failed.failure;
    let device = failure.device.or(process.devices.keys().next().copied()).unwrap_or(0);
    let position = failed.moment.position;
    let Some(ledger) = process.ledger_at(position) else { return Vec::new() };
    let (history, holders) = (process.history(device, position), process.holders_at(position));
    let about = process.devices.get(&device).cloned().unwrap_or_default();
    let breakdown = Breakdown::of(&ledger, device, &about, &failed.moment, None);
    let mut tensors: Vec<_> =
        ledger.tensors.values().filter(|tensor| tensor.device == device).copied().collect();
    if process.has_uncached_tensors(device) {
        tensors.extend(history.all().iter().filter(|life| life.freed.is_none()).map(|life| life.tensor));
    }
    tensors.sort_by_key(|tensor| tensor.serial);

    let measured_free = breakdown.outside.and(breakdown.remainder);
    let refusal = Refusal {
        failed,
        breakdown: &breakdown,
        request: failure.size.unwrap_or(0).min(1 << 60),
        free: failure.free.or(measured_free).unwrap_or(0),
        by_torch: failure.layer == Layer::Torch,
        neighbours,
    };
    let mut scene = Scene {
        process,
        names: Names::new(process, lookup),
        device,
        budget: about.total().unwrap_or(about.driver_peak),
        history: &history,
        holders: holders.as_ref(),
        tensors,
        now: history.last_serial(),
        refusal: Some(refusal),
        explained: Default::default(),
    };
    let limit = memory_limit::find(&mut scene);
    let mut findings = scene.refusal.as_ref().map_or_else(Vec::new, |refusal| rank(&scene, refusal, limit));
    if let Some((refusal, cause)) = scene.refusal.as_ref().zip(findings.first()) {
        let advice = advice::Advice::gather(&scene, refusal, cause);
        advice.give(process, failed, &mut findings);
    }
    for finding in &mut findings {
        (finding.device, finding.is_out_of_memory) = (Some(device), true);
    }
    findings
}

/// Strays are other processes too, and the more exact finding where they are most of those.
fn neighbours_finding(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    let others = other_process::find(scene, refusal);
    let least = others.as_ref().map_or(0, |others| others.bytes / 2);
    wrong_gpu::find(scene, refusal).filter(|strays| strays.bytes >= least).or(others)
}

fn rank(scene: &Scene<'_>, refusal: &Refusal<'_>, limit: Option<Finding>) -> Vec<Finding> {
    // Each of the first five takes only the tensors that those before it have left.
    let candidates = [
        reference_cycle::find(scene),
        stale_object::find_in_exception(scene),
        retained_graph::find(scene),
        growing_container::find(scene),
        stale_object::find(scene),
        outlier_request::find_step(scene, refusal),
        native_leak::find(scene),
        other_library::find(scene, refusal),
        neighbours_finding(scene, refusal),
        stranded_cache::find(scene, refusal),
        fragmentation::find(scene, refusal),
    ];
    let mut found: Vec<Finding> = candidates.into_iter().flatten().collect();
    // Idle memory has been tested already, and a stray context is waste at any size.
    let counts_at_any_size = |finding: &Finding| {
        matches!(finding.kind, Kind::StrandedCache | Kind::Fragmentation | Kind::WrongGpu)
    };
    found.retain(|finding| scene.share(finding.bytes) >= SIGNIFICANT || counts_at_any_size(finding));
    // What piled up inside one unusual step is that step's doing.
    let outlier =
        found.iter().find(|finding| finding.kind == Kind::OutlierRequest).and_then(|outlier| outlier.since);
    found.retain(|finding| {
        !(finding.kind.is_growth() && outlier.zip(finding.since).is_some_and(|(step, since)| since >= step))
    });

    let is_enough = |finding: &Finding| {
        finding.bytes >= refusal.shortfall()
            || (finding.kind.is_growth() && scene.share(finding.bytes) >= OVERWHELMING)
    };
    found.sort_by_key(|finding| (!is_enough(finding), std::cmp::Reverse(finding.bytes)));
    match limit {
        // Under a limit, only growth is a deeper cause: it would pass any limit.
        Some(limit) => {
            let is_growth = found
                .first()
                .is_some_and(|first| first.kind.is_growth() && scene.share(first.bytes) >= OVERWHELMING);
            found.insert(usize::from(is_growth), limit);
        }
        None if found.first().is_some_and(is_enough) => {}
        None => found.insert(
            0,
            outlier_request::find_request(scene, refusal)
                .unwrap_or_else(|| working_set::find(scene, refusal)),
        ),
    }
    // The tensors that pin a fragmented cache were wanted, and growth by copying leaves holes.
    let is_fragmented = found[0].kind == Kind::Fragmentation;
    if found[0].kind.is_growth() {
        found.retain(|finding| finding.kind != Kind::Fragmentation);
    }
    for finding in &mut found[1..] {
        let is_waste = finding.kind.is_growth() || finding.kind == Kind::StaleObject;
        finding.severity = if is_waste && !is_fragmented { Severity::Warning } else { Severity::Note };
    }

    found
}
