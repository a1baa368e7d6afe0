//! Which process of a job failed first, and which only followed.

use std::collections::{BTreeMap, HashSet};

use crate::model::{Ending, FailureOrder, Process};
use crate::trace::{RunRecord, Status};

pub fn settle_failure_order(processes: &mut [Process], runs: &[RunRecord]) {
    let has_failed = has_job_failed(processes, runs);
    let mut attempts = BTreeMap::<(u32, String), Vec<&mut Process>>::new();
    for process in processes.iter_mut() {
        let own_run = runs.iter().find(|run| run.id == process.run());
        process.job_failed = own_run.map_or(has_failed, |run| !run.succeeded() && run.status.is_some());
        // The ranks of a job fail together, whichever launcher started them.
        let launch = if process.rank().is_some() { String::new() } else { process.run().to_owned() };
        attempts.entry((process.place.attempt, launch)).or_default().push(process);
    }
    attempts.into_values().for_each(settle);

    // A launcher fails because its worker did.
    let own_failures = [FailureOrder::FailedFirst, FailureOrder::FailedLater];
    let failed = processes.iter().filter(|it| own_failures.contains(&it.fate));
    let parents: HashSet<_> =
        failed.map(|it| (it.identity.pid_scope.clone(), it.identity.parent_pid)).collect();
    for process in processes.iter_mut().filter(|it| it.rank().is_none() && it.fatal_failure().is_none()) {
        let is_parent = parents.contains(&(process.identity.pid_scope.clone(), process.identity.pid));
        if is_parent && matches!(process.ending, Ending::Exited(1..)) {
            process.fate = FailureOrder::Followed;
        }
    }
}

/// Its launchers' statuses decide, or else those of its processes.
fn has_job_failed(processes: &[Process], runs: &[RunRecord]) -> bool {
    if runs.is_empty() {
        return processes.iter().any(|process| matches!(process.ending, Ending::Exited(1..)))
            || processes.first().is_some_and(|first| first.ending.is_failure());
    }
    runs.iter().any(|run| run.status.is_some_and(|status| status != Status::Exited(0)))
}

fn has_lost_contact(process: &Process) -> bool {
    process.exception.as_ref().is_some_and(|error| {
        let message = error.message.to_lowercase();
        error.name.starts_with("Dist")
            || ["connection", "gloo", "nccl"].iter().any(|word| message.contains(word))
    })
}

fn settle(mut processes: Vec<&mut Process>) {
    let failed_at = |process: &Process| {
        let time = process.fatal_failure().map_or(process.duration, |failed| failed.failure.time);
        process.unix_time(time)
    };
    let has_own_failure = processes.iter().any(|process| matches!(process.ending, Ending::Exited(1..)));
    // A process that vanished says neither when nor why, so it is first only if no other has a reason.
    let order = |process: &Process| match process.ending {
        _ if process.fatal_failure().is_some() => Some(0),
        // Process pools end their workers by signals when all has gone well.
        Ending::Vanished if !process.job_failed && !has_own_failure => None,
        Ending::Signalled(signal) if signal as i32 == libc::SIGTERM => Some(1),
        Ending::Vanished => Some(1),
        ending if !ending.is_failure() => None,
        _ if has_lost_contact(process) => Some(2),
        _ => Some(0),
    };
    processes.retain(|process| order(process).is_some());
    processes.sort_by_cached_key(|process| (order(process), failed_at(process)));
    for (index, process) in processes.into_iter().enumerate() {
        process.fate = match order(process) {
            _ if index == 0 => FailureOrder::FailedFirst,
            Some(0) => FailureOrder::FailedLater,
            Some(1) => FailureOrder::Ended,
            _ => FailureOrder::Followed,
        };
    }
}
