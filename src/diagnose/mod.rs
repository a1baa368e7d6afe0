//! From the model to findings. Each kind has a file, whose rules rest on evidence in the recording
//! and never on names. [`out_of_memory`] ranks them for a failure, and [`survived`] for a run that had none.

mod advice;
mod finding;
mod fragmentation;
mod growing_container;
mod killed;
mod memory_limit;
mod native_leak;
mod not_memory;
mod other_library;
mod other_process;
mod out_of_memory;
mod outlier_request;
mod reference_cycle;
mod retained_graph;
mod scene;
mod stale_object;
mod stranded_cache;
mod survived;
mod working_set;

pub use finding::{Finding, Severity};

use crate::model::{Ending, Failed, Job, Process};
use crate::trace::Lookup;

/// A program that handles an error may allocate a little on its way out.
const ALLOCATIONS_WHILE_DYING: u64 = 16;

/// The findings of every process, the verdict first.
pub fn diagnose(job: &mut Job, lookup: &mut Lookup) -> Vec<Finding> {
    let went_well = killed::job_went_well(job);
    let mut findings = Vec::new();
    for process in &mut job.processes {
        let mut own = of_process(process, lookup, went_well);
        for finding in &mut own {
            (finding.pid, finding.rank) = (process.identity.pid, process.rank());
            let failure = process.failures.last_out_of_memory().filter(|_| finding.is_out_of_memory);
            finding.failed_at =
                failure.map(|failed| process.identity.started_us.saturating_add(failed.failure.time));
        }
        findings.append(&mut own);
    }
    // The process that ran out of memory first is the likeliest to explain the others' ends.
    findings.sort_by_key(|finding| (finding.severity, finding.failed_at.unwrap_or(u64::MAX)));
    findings
}

fn of_process(process: &mut Process, lookup: &mut Lookup, job_went_well: bool) -> Vec<Finding> {
    let last = process.failures.last_out_of_memory().cloned();
    if let Some(failed) = last.as_ref().filter(|failed| was_fatal(process, failed)) {
        return out_of_memory::explain(process, failed, lookup);
    }
    let mut findings: Vec<Finding> = not_memory::find(process, lookup)
        .or_else(|| killed::find(process, job_went_well))
        .into_iter()
        .collect();
    findings.extend(survived::warnings(process, lookup));
    // It caught the error and then did no more, so what it ran into may still be worth knowing.
    if let Some(failed) = last.filter(|failed| process.failures.successes_after(failed) == 0) {
        let explained = out_of_memory::explain(process, &failed, lookup).into_iter().take(1);
        findings.extend(explained.map(|finding| Finding { severity: Severity::Note, ..finding }));
    }
    findings
}

/// A failure that the program recovered from is never a cause.
fn was_fatal(process: &Process, failed: &Failed) -> bool {
    let after = process.failures.successes_after(failed);
    match (&process.exception, process.ending) {
        (_, Ending::Running | Ending::Unknown) => after == 0,
        (_, ending) if !ending.is_failure() => false,
        (Some(error), _) if error.name.contains("OutOfMemory") => true,
        (Some(error), _) if error.name == "KeyboardInterrupt" => false,
        (Some(error), _) => {
            after == 0 || (after <= ALLOCATIONS_WHILE_DYING && error.message.contains("memory"))
        }
        (None, _) => after <= ALLOCATIONS_WHILE_DYING,
    }
}
