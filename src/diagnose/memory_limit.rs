//! The card had room, and a limit that someone set refused the request.

use vramwhy_format::Kind as Memory;

use super::finding::{Finding, Kind};
use super::scene::Scene;
use crate::units::size;

/// The driver rounds a request up, and keeps a little for itself.
const MARGIN: u64 = 64 << 20;

/// Also makes the limit the scene's budget, so that other findings are weighed against it.
pub fn find(scene: &mut Scene<'_>) -> Option<Finding> {
    let refusal = scene.refusal.as_ref()?;
    let failure = &refusal.failed.failure;
    let free = failure.free.filter(|&free| refusal.request > 0 && free >= refusal.request + MARGIN)?;
    let reserved = refusal.breakdown.cache.reserved();
    let mut finding = Finding::new(Kind::MemoryLimit, free, "a limit was reached, while the card had room");
    scene.locate(&mut finding, [(refusal.origin().clone(), refusal.request)]);
    finding.say(format!("{} was refused with {} free.", size(refusal.request), size(free)));

    if refusal.by_torch && !refusal.failed.follows_attempt {
        let stated = scene.process.stated_limit();
        let limit = stated.map_or_else(
            || format!("between {} and {}", size(reserved), size(reserved + refusal.request + (20 << 20))),
            size,
        );
        finding.say(format!("PyTorch did not ask the driver, because this process's own limit is {limit}."));
        finding.fix = "Raise or remove torch.cuda.set_per_process_memory_fraction(), or per_process_memory_fraction in PYTORCH_CUDA_ALLOC_CONF.".into();
        scene.budget = stated.unwrap_or(reserved + refusal.request);
    } else if failure.kind == Memory::Pooled {
        finding.say("It came from a driver pool, which probably has a maximum size.");
        finding.fix = "Raise the pool's maxSize, or the limit of the library that made the pool.".into();
    } else {
        finding.title = "the driver refused, while it reported room".into();
        finding.say(
            "That points to a limit outside the program, or to a neighbour that freed memory just then.",
        );
        finding.fix =
            "Look for a quota (MPS, a virtual or shared GPU) and for an address-space limit (ulimit -v)."
                .into();
    }
    Some(finding)
}
