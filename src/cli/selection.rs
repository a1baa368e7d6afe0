//! What several subcommands let the user choose: a run, and some of its processes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::launch::latest_run;
use crate::model::{Job, Process, ProcessFilter};
use crate::report::At;

#[derive(clap::Args)]
pub struct Selection {
    /// The run's folder, or PyTorch's snapshot [default: $VRAMWHY_DIR, or the latest run made from this folder]
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::AnyPath)]
    pub folder: Option<PathBuf>,
    /// Only this rank
    #[arg(long, value_name = "N")]
    pub rank: Option<u32>,
    /// Only this process
    #[arg(long, value_name = "N")]
    pub pid: Option<u32>,
}

impl Selection {
    pub fn filter(&self) -> ProcessFilter {
        ProcessFilter { rank: self.rank, pid: self.pid }
    }

    /// Reads the whole job, since one rank is explained by the others. `at` is a moment to mark.
    pub fn read(&self, at: Option<At>) -> Result<Job> {
        self.read_on_card(at, None)
    }

    /// `capacity` is the size of a snapshot's card.
    pub fn read_on_card(&self, at: Option<At>, capacity: Option<u64>) -> Result<Job> {
        let folder = self.folder.clone().map_or_else(latest_run, Ok)?;
        let time = match at {
            Some(At::Time(time)) => Some(time),
            _ => None,
        };
        let job = Job::read_on_card(&folder, time, capacity)?;
        ensure_present(&job, "rank", self.rank, Process::rank)?;
        ensure_present(&job, "pid", self.pid, |process| Some(process.identity.pid))?;
        let has_match = job.processes.iter().any(|process| self.filter().includes(process));
        ensure!(job.processes.is_empty() || has_match, "no process has both that rank and that pid.");
        let has_oom = job.processes.iter().any(|process| process.failures.last_out_of_memory().is_some());
        ensure!(at != Some(At::Oom) || has_oom, "no process ran out of GPU memory. Try --at peak.");
        Ok(job)
    }
}

/// Checks that some process's `what` is `wanted`.
fn ensure_present(job: &Job, what: &str, wanted: Option<u32>, of: fn(&Process) -> Option<u32>) -> Result<()> {
    const LISTED: usize = 16;
    let Some(wanted) = wanted else { return Ok(()) };
    let present: BTreeSet<u32> = job.processes.iter().filter_map(of).collect();
    let mut listed: Vec<String> = present.iter().take(LISTED).map(u32::to_string).collect();
    if present.len() > LISTED {
        listed.push("…".to_owned());
    }
    ensure!(!present.is_empty(), "no process in {} has a {what}.", job.folder.display());
    let listed = listed.join(", ");
    ensure!(present.contains(&wanted), "no process has {what} {wanted}. This run has: {listed}.");
    Ok(())
}
