//! Which process of a job failed first, and which only followed.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::failures::ALLOCATIONS_WHILE_DYING;
use super::{Ending, Failed, Job, Process};
use crate::trace::Status;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    FailedFirst,
    /// It failed for a reason of its own, after the first had.
    FailedLater,
    /// It failed on losing contact with another, or because its child had.
    Followed,
    /// It vanished after another had failed, as it does when its launcher ends it.
    Ended,
    #[default]
    DidNotFail,
}

impl Process {
    /// The out-of-memory error that it did not recover from.
    pub fn fatal_failure(&self) -> Option<&Failed> {
        let failed = self.failures.last_out_of_memory()?;
        let after = self.failures.successes_after(failed);
        let was_fatal = match (&self.exception, self.ending) {
            (_, Ending::Running | Ending::Unknown) => after == 0,
            // A pool's worker hands its error to its parent, and itself exits normally.
            (_, ending) if !ending.is_failure() => after == 0 && self.job_failed,
            (Some(error), _) if error.name.contains("OutOfMemory") => true,
            (Some(error), _) if error.name == "KeyboardInterrupt" => false,
            (Some(error), _) => {
                after == 0 || (after <= ALLOCATIONS_WHILE_DYING && error.message.contains("memory"))
            }
            (None, _) => after <= ALLOCATIONS_WHILE_DYING,
        };
        was_fatal.then_some(failed)
    }

    fn lost_contact(&self) -> bool {
        self.exception.as_ref().is_some_and(|error| {
            let message = error.message.to_lowercase();
            error.name.starts_with("Dist")
                || ["connection", "gloo", "nccl"].iter().any(|word| message.contains(word))
        })
    }
}

impl Job {
    /// By its launchers' word, or else by that of its first process.
    fn has_failed(&self) -> bool {
        match self.runs.is_empty() {
            true => {
                self.processes.iter().any(|process| matches!(process.ending, Ending::Exited(1..)))
                    || self.processes.first().is_some_and(|first| first.ending.is_failure())
            }
            false => self.runs.iter().any(|run| run.status.is_some_and(|status| status != Status::Exited(0))),
        }
    }

    pub(super) fn settle_fates(&mut self) {
        let (has_failed, runs) = (self.has_failed(), &self.runs);
        let mut attempts = BTreeMap::<(u32, String), Vec<&mut Process>>::new();
        for process in &mut self.processes {
            let own_run = runs.iter().find(|run| run.id == process.run());
            process.job_failed = own_run.map_or(has_failed, |run| !run.succeeded() && run.status.is_some());
            // The ranks of a job fail together, whichever launcher started them.
            let launch = if process.rank().is_some() { String::new() } else { process.run().to_owned() };
            attempts.entry((process.place.attempt, launch)).or_default().push(process);
        }
        attempts.into_values().for_each(settle);

        // A launcher fails because its worker did.
        let failed = self
            .processes
            .iter()
            .filter(|process| matches!(process.fate, Fate::FailedFirst | Fate::FailedLater));
        let parents: HashSet<_> =
            failed.map(|process| (process.identity.pid_scope.clone(), process.identity.parent_pid)).collect();
        for process in self
            .processes
            .iter_mut()
            .filter(|process| process.rank().is_none() && process.fatal_failure().is_none())
        {
            let is_parent = parents.contains(&(process.identity.pid_scope.clone(), process.identity.pid));
            if is_parent && matches!(process.ending, Ending::Exited(1..)) {
                process.fate = Fate::Followed;
            }
        }
    }
}

fn settle(mut processes: Vec<&mut Process>) {
    let failed_at = |process: &Process| {
        let time = process.fatal_failure().map_or(process.duration, |failed| failed.failure.time);
        process.identity.started_us.saturating_add(time)
    };
    let has_own_failure = processes.iter().any(|process| matches!(process.ending, Ending::Exited(1..)));
    // A process that vanished says neither when nor why, so it is first only if no other has a reason.
    let order = |process: &Process| match process.ending {
        _ if process.fatal_failure().is_some() => Some(0),
        // Pools end their workers by signals when all has gone well.
        Ending::Vanished if !process.job_failed && !has_own_failure => None,
        Ending::Signalled(signal) if signal as i32 == libc::SIGTERM => Some(1),
        Ending::Vanished => Some(1),
        ending if !ending.is_failure() => None,
        _ if process.lost_contact() => Some(2),
        _ => Some(0),
    };
    processes.retain(|process| order(process).is_some());
    processes.sort_by_cached_key(|process| (order(process), failed_at(process)));
    for (index, process) in processes.into_iter().enumerate() {
        process.fate = match order(process) {
            _ if index == 0 => Fate::FailedFirst,
            Some(0) => Fate::FailedLater,
            Some(1) => Fate::Ended,
            _ => Fate::Followed,
        };
    }
}
