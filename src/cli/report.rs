//! `vramwhy report`

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::launch::latest_run;
use crate::model::{Job, Process};
use crate::report::text::{self, Length};
use crate::report::{self, At, Options};
use crate::trace::Lookup;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run's folder [default: the latest run made from this folder]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// With --json, list every live allocation, segment and block, with whole stacks
    #[arg(long, requires = "json")]
    details: bool,
    /// Show one moment, with every row: oom, peak, end, or a time such as 90s or 1h30m
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    at: Option<At>,
    /// Show only this rank
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Show only this process
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
}

fn parse_moment(text: &str) -> Result<At, String> {
    let seconds = || {
        text.parse::<f64>().ok().or_else(|| Some(text.parse::<jiff::SignedDuration>().ok()?.as_secs_f64()))
    };
    match text.to_ascii_lowercase().as_str() {
        "oom" => Ok(At::Oom),
        "peak" => Ok(At::Peak),
        "end" => Ok(At::End),
        _ => seconds()
            .filter(|&seconds| seconds >= 0.0)
            .map(|seconds| At::Time((seconds * 1e6).round() as u64))
            .ok_or_else(|| "expected oom, peak, end, or a time such as 2.5, 90s or 1h30m".to_owned()),
    }
}

/// Checks that some process's `what` is `wanted`.
fn check_choice(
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

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let folder = arguments.folder.map_or_else(latest_run, Ok)?;
    let mut job =
        Job::read(&folder, if let Some(At::Time(time)) = arguments.at { Some(time) } else { None })?;
    check_choice(&job, "rank", arguments.rank, Process::rank)?;
    check_choice(&job, "pid", arguments.pid, |process| Some(process.identity.pid))?;
    if arguments.at == Some(At::Oom) {
        ensure!(
            job.processes.iter().any(|process| process.failures.last_out_of_memory().is_some()),
            "no process ran out of GPU memory. Try --at peak."
        );
    }
    let options =
        Options { at: arguments.at, details: arguments.details, rank: arguments.rank, pid: arguments.pid };
    let report = report::build(&mut job, &mut Lookup::new(&folder), options);
    super::print(|out| {
        if arguments.json {
            serde_json::to_writer_pretty(&mut *out, &report)?;
            return writeln!(out);
        }
        let length = if arguments.at.is_some() { Length::Full } else { Length::Summary };
        out.write_all(text::render(&report, length).as_bytes())
    })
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
