//! `vramwhy run`

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::complain;
use crate::launch::{self, Outcome, Turn};
use crate::model::{Ending, Job, Names};
use crate::report::text::{self, Length, Palette};
use crate::report::{self, Options};
use crate::sys;
use crate::trace::{Chunk, Folder, Lookup, RunRecord, census};
use crate::units::size;

/// As a shell gives them.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to record in [default: $VRAMWHY_DIR, or a new one under ./vramwhy-runs]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Do not look for the variables that hold memory, which takes a forked snapshot of Python
    #[arg(long)]
    no_holders: bool,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let program = Path::new(&arguments.command[0]);
    let (library, folder, absolute_folder) = match prepare(arguments.output) {
        Ok(prepared) => prepared,
        Err(error) => {
            let reason = format!("{error:#}").replace("\n ", "");
            complain(&format!("the command runs untraced: {reason}"));
            return Ok(explain_failed_start(program, &launch::run_untraced(&arguments.command)));
        }
    };
    let mut record = launch::new_record(&arguments.command);
    let status =
        match launch::run(&arguments.command, &library, &absolute_folder, !arguments.no_holders, &mut record)
        {
            Ok(status) => status,
            Err(error) => {
                launch::discard_if_empty(&folder);
                return Ok(explain_failed_start(program, &error));
            }
        };
    report_in_child(&folder, &record);
    if let Some(signal) = status.signal() {
        sys::die_of(signal);
    }
    Ok(ExitCode::from(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8))
}

/// The library, and the folder both as the user named it and as the job must be told it.
fn prepare(output: Option<PathBuf>) -> Result<(PathBuf, PathBuf, PathBuf)> {
    let library = launch::install_library()?;
    let folder = launch::prepare_folder(output)?;
    let absolute_folder = std::path::absolute(&folder)?;
    Ok((library, folder, absolute_folder))
}

/// Whatever becomes of the report, the caller gets the job's own status, and the folder has it.
fn report_in_child(folder: &Path, record: &RunRecord) {
    let report = || {
        if let Err(error) = conclude(folder, record) {
            complain(&format!("{error:#}"));
        }
        if let Some((runs_folder, bytes)) = launch::large_runs_folder(folder) {
            let (name, bytes) = (runs_folder.display(), size(bytes));
            complain(&format!("{name} has grown to {bytes}. Remove the runs that you no longer need."));
        }
    };
    let outcome = launch::in_child(report);
    if !matches!(outcome, Outcome::Done) {
        let _ = record.save(folder);
    }
    if let Outcome::Failed(status) = outcome {
        complain(&format!("the report failed ({status}). Try `vramwhy report {}`.", folder.display()));
    }
}

fn explain_failed_start(program: &Path, error: &io::Error) -> ExitCode {
    let name = program.display();
    let advice = if program.extension().is_some_and(|extension| extension == "py") {
        format!("To run a script, name its interpreter: vramwhy run -- python {name}")
    } else if program.is_file() && program.parent() == Some(Path::new("")) {
        format!("To run the file in this folder, write ./{name}")
    } else {
        "Check its spelling and permissions, and that it is on your PATH.".to_owned()
    };
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    let cause = if is_missing { "command not found".to_owned() } else { error.to_string() };
    complain(&format!("cannot run {name}: {cause}.\n{advice}"));
    ExitCode::from(if is_missing { NOT_FOUND } else { NOT_EXECUTABLE })
}

/// Leaves the folder complete enough to be read on another machine, and prints the report.
fn conclude(folder: &Path, record: &RunRecord) -> Result<()> {
    let name = text::page::printable(&folder.to_string_lossy());
    let mut listing = Folder::open(folder)?;
    listing.narrow_to_this_node();
    let (mut job, mut lookup) = (Job::read_runs(listing, vec![record.clone()])?, Lookup::new(folder));
    // The status is saved last: it tells the job's other launchers that our files are ready.
    let completed = complete(&job, &mut lookup, record).and(record.save(folder));

    let listing = Folder::open(folder)?;
    let text = match launch::claim_report(folder, record, listing.runs.clone()) {
        Turn::Report(runs) => {
            if runs.len() > 1 {
                job = Job::read_runs(listing, runs)?;
            }
            let report = report::build(&mut job, &mut lookup, Options::default());
            let text = text::render(&report, Length::Summary, Palette::of(&io::stderr()));
            let more = if job.processes.is_empty() {
                String::new()
            } else {
                format!(
                    "\nEvery row: vramwhy report {name} --at peak\nPictures:  vramwhy report {name} --html report.html\n"
                )
            };
            format!("\n{:─<80}\n{text}{more}", "── vramwhy ")
        }
        // A launcher may kill the other tasks before any of them can print.
        Turn::LeaveToAnother if !record.succeeded() => {
            let headline = text::headline(&report::build(&mut job, &mut lookup, Options::default()));
            format!(
                "{}vramwhy: for the whole job, see `vramwhy report {name}`\n",
                headline.map(|line| format!("vramwhy: {line}")).unwrap_or_default()
            )
        }
        Turn::LeaveToAnother => String::new(),
    };
    let _ = io::stderr().write_all(text.as_bytes());
    completed.with_context(|| format!("cannot finish the recording in {name}"))
}

fn complete(job: &Job, lookup: &mut Lookup, record: &RunRecord) -> io::Result<()> {
    for process in &job.processes {
        Names::new(process, lookup).look_up_everything();
        if let Some(last) =
            process.chunks.last().filter(|_| !matches!(process.ending, Ending::Running | Ending::Unknown))
        {
            Chunk::collect_from_spool(&job.folder, last)?;
        }
        // The end of a container or a scheduler's step would take an unfinished census with it.
        for (name, &(number, _)) in process.chunks.first().into_iter().cycle().zip(&process.censuses) {
            census::wait_for(&job.folder.join(name.of_census(number)));
        }
    }
    lookup.save(&record.id)
}
