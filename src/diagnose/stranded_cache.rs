//! Idle memory in a cache or pool that the one who asked cannot use.

use std::collections::BTreeSet;

use super::finding::{Finding, Kind};
use super::scene::{Refusal, Scene};
use crate::model::CacheSegment;
use crate::trace::Origin;
use crate::units::{counted, size};
use vramwhy_format::Kind as Memory;

const DECISIVE: f64 = 0.05;

pub fn find(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    let candidates =
        [releasable(scene, refusal), out_of_reach(scene, refusal), in_driver_pools(scene, refusal)];
    let enough =
        |finding: &Finding| finding.bytes >= refusal.shortfall() && scene.share(finding.bytes) >= DECISIVE;
    candidates.into_iter().flatten().filter(enough).max_by_key(|finding| finding.bytes)
}

fn who(scene: &Scene<'_>, refusal: &Refusal<'_>) -> String {
    if refusal.by_torch { "PyTorch".to_owned() } else { scene.names.api(refusal.origin()) }
}

fn of_segments(scene: &Scene<'_>, segments: &[&CacheSegment], title: &str) -> Finding {
    let mut finding =
        Finding::new(Kind::StrandedCache, segments.iter().map(|segment| segment.idle()).sum(), title);
    scene.locate(
        &mut finding,
        segments.iter().map(|it| (Origin { python: it.made_by, ..Origin::default() }, it.idle())),
    );
    finding
}

fn streams(segments: &[&CacheSegment]) -> u64 {
    segments.iter().map(|segment| segment.stream).collect::<BTreeSet<_>>().len() as u64
}

/// PyTorch empties its cache when it runs short itself, and never for anyone else.
fn releasable(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    let can_be_emptied =
        |it: &&CacheSegment| !it.captured && (it.tensors.is_empty() || it.expandable_range.is_some());
    let idle: Vec<&CacheSegment> =
        refusal.breakdown.cache.on_card().filter(can_be_emptied).filter(|_| !refusal.by_torch).collect();
    let mut finding =
        of_segments(scene, &idle, "PyTorch's idle cache has the memory that another caller needs");
    finding.say(format!(
        "{} was refused while {} lay idle in PyTorch's cache, which only PyTorch can use.",
        who(scene, refusal),
        size(finding.bytes)
    ));
    finding.fix = "Call torch.cuda.empty_cache() just before this call.".into();
    if streams(&idle) > 2 {
        finding.say(format!(
            "It is spread over {}, since each stream has a cache of its own.",
            counted(streams(&idle), "stream")
        ));
        finding.fix = "Make one stream and reuse it. Calling torch.cuda.empty_cache() just before this call also makes room.".into();
    }
    Some(finding)
}

/// Idle memory that is kept for another stream, or for a graph, is of no use even to PyTorch.
fn out_of_reach(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    let stream = refusal.failed.failure.stream;
    let elsewhere = |it: &&CacheSegment| {
        it.captured || (refusal.by_torch && (it.stream != stream || it.tensors.is_empty()))
    };
    let segments: Vec<&CacheSegment> =
        refusal.breakdown.cache.on_card().filter(elsewhere).filter(|it| it.idle() > 0).collect();
    let mut finding = of_segments(scene, &segments, "idle memory is reserved for other work");
    let sum = |test: &dyn Fn(&CacheSegment) -> bool| {
        segments.iter().filter(|it| test(it)).map(|it| it.idle()).sum::<u64>()
    };
    let (graphs, other_streams) =
        (sum(&|it| it.captured), sum(&|it| !it.captured && it.stream != stream && !it.tensors.is_empty()));
    let (place, fix) = if graphs >= finding.bytes / 2 {
        (
            "the private pools of CUDA graphs".to_owned(),
            "Share one pool among the graphs (torch.cuda.graph(g, pool=...)), or delete those that you no longer replay.",
        )
    } else if other_streams >= finding.bytes / 2 {
        (
            format!(
                "the caches of {}, in segments that live tensors pin",
                counted(streams(&segments), "other stream")
            ),
            "Use fewer streams, or make the tensors that outlive a stream's work on the main stream.",
        )
    } else {
        (
            "segments that PyTorch did not release, as it does not for a MemPool or during a capture"
                .to_owned(),
            "Delete the pool that you have finished with, or allocate from it too.",
        )
    };
    finding.say(format!(
        "{} was refused while {} lay idle in {place}.",
        who(scene, refusal),
        size(finding.bytes)
    ));
    finding.fix = fix.into();
    Some(finding)
}

fn in_driver_pools(scene: &Scene<'_>, refusal: &Refusal<'_>) -> Option<Finding> {
    let mut finding = Finding::new(
        Kind::StrandedCache,
        refusal.breakdown.pool_reserve,
        "a driver pool is keeping memory that has been freed",
    );
    let pooled = scene.history.driver.iter().filter(|life| {
        life.freed.is_some() && matches!(life.allocation.kind, Memory::Pooled | Memory::Graph)
    });
    scene.locate(&mut finding, pooled.map(|life| (life.allocation.origin.clone(), life.allocation.size)));
    finding.say(format!(
        "{} was refused while the driver's pools and graphs kept {} idle.",
        who(scene, refusal),
        size(finding.bytes)
    ));
    finding.fix = "Trim the pool first (cudaMemPoolTrimTo, or cudaDeviceGraphMemTrim for graphs), or lower its release threshold.".into();
    Some(finding)
}
