//! What several subcommands let the user choose: a run, its processes, and a time.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::launch::latest_run;
use crate::model::{Job, Process};
use crate::report::At;

#[derive(clap::Args)]
pub struct Selection {
    /// The run's folder [default: $VRAMWHY_DIR, or the latest run made from this folder]
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    pub folder: Option<PathBuf>,
    /// Only this rank
    #[arg(long, value_name = "N")]
    pub rank: Option<u32>,
    /// Only this process
    #[arg(long, value_name = "N")]
    pub pid: Option<u32>,
}

impl Selection {
    /// Reads the whole job, since one rank is explained by the others. `at` is a moment to mark.
    pub fn read(&self, at: Option<At>) -> Result<Job> {
        let folder = self.folder.clone().map_or_else(latest_run, Ok)?;
        let job = Job::read(&folder, if let Some(At::Time(time)) = at { Some(time) } else { None })?;
        ensure_present(&job, "rank", self.rank, Process::rank)?;
        ensure_present(&job, "pid", self.pid, |process| Some(process.identity.pid))?;
        ensure!(
            job.processes.is_empty() || job.processes.iter().any(|process| self.includes(process)),
            "no process has both that rank and that pid."
        );
        ensure!(
            at != Some(At::Oom) || job.processes.iter().any(|it| it.failures.last_out_of_memory().is_some()),
            "no process ran out of GPU memory. Try --at peak."
        );
        Ok(job)
    }

    pub fn includes(&self, process: &Process) -> bool {
        self.rank.is_none_or(|rank| process.rank() == Some(rank))
            && self.pid.is_none_or(|pid| process.identity.pid == pid)
    }
}

/// Checks that some process's `what` is `wanted`.
fn ensure_present(
    job: &Job,
    what: &str,
    wanted: Option<u32>,
    of: impl Fn(&Process) -> Option<u32>,
) -> Result<()> {
    const LISTED: usize = 16;
    let Some(wanted) = wanted else { return Ok(()) };
    let present: BTreeSet<u32> = job.processes.iter().filter_map(&of).collect();
    let mut listed: Vec<String> = present.iter().take(LISTED).map(u32::to_string).collect();
    listed.extend((present.len() > LISTED).then(|| "…".to_owned()));
    ensure!(!present.is_empty(), "no process in {} has a {what}.", job.folder.display());
    ensure!(
        present.contains(&wanted),
        "no process has {what} {wanted}. This run has: {}.",
        listed.join(", ")
    );
    Ok(())
}

/// In microseconds.
pub fn parse_time(text: &str) -> Result<u64, String> {
    let seconds =
        text.parse::<f64>().ok().or_else(|| Some(text.parse::<jiff::SignedDuration>().ok()?.as_secs_f64()));
    seconds
        .filter(|&seconds| seconds >= 0.0)
        .map(|seconds| (seconds * 1e6).round() as u64)
        .ok_or_else(|| "expected a time such as 2.5, 90s or 1h30m".to_owned())
}

pub fn parse_moment(text: &str) -> Result<At, String> {
    match text.to_ascii_lowercase().as_str() {
        "oom" => Ok(At::Oom),
        "peak" => Ok(At::Peak),
        "end" => Ok(At::End),
        _ => parse_time(text)
            .map(At::Time)
            .map_err(|_| "expected oom, peak, end, or a time such as 2.5, 90s or 1h30m".to_owned()),
    }
}

pub fn parse_size(text: &str) -> Result<u64, String> {
    vramwhy_format::parse_size(text)
        .ok_or_else(|| "expected a size such as 24G, \"24 GiB\" or 24576MiB".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_are_read_as_people_type_them() {
        assert_eq!(parse_moment("OOM"), Ok(At::Oom));
        for text in ["90", "90s", "90.0 s", "1m30s", "1 min 30 s"] {
            assert_eq!(parse_moment(text), Ok(At::Time(90_000_000)), "{text}");
        }
        assert!(["-1", "nan", "soon"].iter().all(|text| parse_moment(text).is_err()));
    }
}
