//! From the model to findings. Each kind has a file, whose rules rest on evidence in the recording
//! and never on the program's own names. [`out_of_memory`] ranks them for a failure, and
//! [`survived`] for a run that had none.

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
mod pace;
mod reference_cycle;
mod retained_graph;
mod scene;
mod stale_object;
mod stranded_cache;
mod survived;
mod working_set;
mod wrong_gpu;

pub use finding::{Finding, Kind, Severity};

use crate::model::{Fate, Job, Neighbour, Process, Tenancy};
use crate::parallel;
use crate::progress::Progress;
use crate::trace::Lookup;

/// The findings of every process, the verdict first.
pub fn diagnose(job: &mut Job, lookup: &mut Lookup) -> Vec<Finding> {
    let tenancy = Tenancy::of(job);
    let neighbours: Vec<_> = (0..job.processes.len())
        .map(|index| job.neighbours_at_failure(&tenancy, index, lookup).unwrap_or_default())
        .collect();
    let progress = Progress::new("Diagnosing", neighbours.len());
    let examine = |lookup: &mut Lookup, (process, neighbours): (&mut Process, Vec<Neighbour>)| {
        let host_kills = job.runs.iter().find(|run| run.id == process.run()).and_then(|run| run.host_kills);
        let own = of_process(process, &neighbours, host_kills, lookup);
        progress.advance();
        let (place, pid, rank) =
            ((process.fate, process.place.attempt), process.identity.pid, process.rank());
        own.into_iter().map(move |finding| (place, Finding { pid, rank, ..finding }))
    };
    let each =
        parallel::map(job.processes.iter_mut().zip(neighbours), lookup, || Lookup::new(&job.folder), examine);
    let mut findings: Vec<_> = each.into_iter().flatten().collect();
    if findings.iter().all(|(_, finding)| finding.kind != Kind::WrongGpu) {
        findings
            .extend(wrong_gpu::survey(job, &tenancy, lookup).map(|finding| ((Fate::DidNotFail, 0), finding)));
    }
    // The process that failed first explains the others. Where none failed, the worst leak leads.
    findings.sort_by_key(|(place, finding)| {
        (
            finding.severity,
            *place,
            std::cmp::Reverse(if place.0 == Fate::DidNotFail { finding.bytes } else { 0 }),
        )
    });
    findings.into_iter().map(|(_, finding)| finding).collect()
}

fn of_process(
    process: &mut Process,
    neighbours: &[Neighbour],
    host_kills: Option<u64>,
    lookup: &mut Lookup,
) -> Vec<Finding> {
    if let Some(failed) = process.fatal_failure().cloned() {
        return out_of_memory::explain(process, &failed, neighbours, lookup);
    }
    let mut findings: Vec<Finding> =
        not_memory::find(process, lookup).or_else(|| killed::find(process, host_kills)).into_iter().collect();
    findings.extend(survived::warnings(process, lookup));
    // It caught the error and then did no more, so what it ran into may still be worth knowing.
    if let Some(failed) =
        process.failures.last_out_of_memory().filter(|it| process.failures.successes_after(it) == 0).cloned()
    {
        let explained = out_of_memory::explain(process, &failed, neighbours, lookup).into_iter().take(1);
        findings.extend(explained.map(|finding| Finding { severity: Severity::Note, ..finding }));
    }
    findings
}
