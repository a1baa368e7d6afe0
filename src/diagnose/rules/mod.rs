//! A file for each fault: its evidence, its thresholds, and the rule that looks for it.

pub mod concurrency;
pub mod fragmentation;
pub mod growing_container;
pub mod killed;
pub mod memory_limit;
pub mod native_leak;
pub mod not_memory;
pub mod other_library;
pub mod other_process;
pub mod outlier_request;
pub mod reference_cycle;
pub mod retained_graph;
pub mod stale_object;
pub mod stranded_cache;
pub mod working_set;
pub mod wrong_gpu;

use super::Diagnosis;
use crate::units::size;

/// The error says why the rule did not fire, for the debug log.
pub type Ruling = anyhow::Result<Diagnosis>;

/// Less than this is within what rounding and small tensors cost any run, on a card of any size.
pub const SMALLEST_FAULT: u64 = 32 << 20;

pub(super) fn run(pid: u32, rule: &str, ruling: Ruling) -> Option<Diagnosis> {
    match &ruling {
        Ok(found) => log::debug!("pid {pid}: {rule} fired, for {}: {:?}", size(found.bytes), found.evidence),
        Err(reason) => log::debug!("pid {pid}: {rule} did not fire: {reason}"),
    }
    ruling.ok()
}
