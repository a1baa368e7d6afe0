//! How each process ended, from its own last record, its launcher's record, and this machine.

use std::collections::HashMap;

use vramwhy_format::identity;

use crate::model::{Ending, Process};
use crate::trace::RunRecord;

pub fn settle_endings(processes: &mut [Process], runs: &[RunRecord]) {
    let key = |it: &Process| (it.identity.pid_scope.clone(), it.identity.pid, it.identity.start_ticks);
    let mut last_started = HashMap::new();
    for process in processes.iter() {
        let started: &mut u64 = last_started.entry(key(process)).or_default();
        *started = process.identity.started_us.max(*started);
    }
    let runs: HashMap<&str, &RunRecord> = runs.iter().map(|run| (run.id.as_str(), run)).collect();
    let here = identity::pid_scope();

    for process in processes {
        let who = &process.identity;
        let launcher =
            runs.get(process.run()).filter(|run| (run.pid, &run.pid_scope) == (who.pid, &who.pid_scope));
        let is_complete =
            !process.lacks_tail && process.stopped.is_none() && process.unreached_spool.is_none();
        process.ending = if process.is_snapshot() {
            Ending::Snapshot
        } else if last_started[&key(process)] > who.started_us {
            Ending::Replaced
        } else if let Some(status) = launcher.and_then(|run| run.status) {
            // A process can still crash in a destructor after it has called exit.
            status.into()
        } else if let Some(status) = process.exit_status {
            Ending::Exited(status)
        } else if who.pid_scope != here {
            Ending::Unknown
        } else if identity::start_ticks(who.pid) == Some(who.start_ticks) {
            Ending::Running
        } else if is_complete {
            Ending::Vanished
        } else {
            Ending::Unknown
        };
    }
}
