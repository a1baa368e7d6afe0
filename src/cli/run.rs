//! `vramwhy run`

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::complain;
use crate::launch::{self, RunRecord};
use crate::model::{Ending, Job, Names};
use crate::report::text::{self, Length};
use crate::report::{self, Options};
use crate::sys;
use crate::trace::{Chunk, Lookup};

/// As a shell gives them.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to record in [default: a new one under ./vramwhy-runs]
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
    let library = launch::install_library()?;
    let folder = launch::prepare_folder(arguments.output)?;
    let mut record = RunRecord::new(&arguments.command);
    let status = match launch::run(
        &arguments.command,
        &library,
        &std::path::absolute(&folder)?,
        !arguments.no_holders,
        &mut record,
    ) {
        Ok(status) => status,
        Err(error) => {
            launch::discard_if_empty(&folder);
            return Ok(explain_failed_start(Path::new(&arguments.command[0]), &error));
        }
    };
    // Whatever goes wrong with the report, the caller gets the job's own status.
    match std::panic::catch_unwind(|| conclude(&folder, &record)) {
        Ok(Err(error)) => complain(&format!("{error:#}")),
        Ok(Ok(())) | Err(_) => {}
    }
    if let Some(signal) = status.signal() {
        sys::die_of(signal);
    }
    Ok(ExitCode::from(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8))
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

/// Prints the report, and leaves the folder complete enough to be read on another machine.
fn conclude(folder: &Path, record: &RunRecord) -> Result<()> {
    let saved = record.save(folder);
    let mut job = Job::read_run(folder, record)?;
    let mut lookup = Lookup::new(folder);
    let report = report::build(&mut job, &mut lookup, Options::default());
    let (text, folder_name) = (text::render(&report, Length::Summary), folder.display());
    let more = if job.processes.is_empty() {
        String::new()
    } else {
        format!("\nEvery row: vramwhy report {folder_name} --at peak\n")
    };
    let _ = write!(io::stderr(), "\n{:─<80}\n{text}{more}", "── vramwhy ");

    let mut complete = || {
        for process in &job.processes {
            Names::new(process, &mut lookup).look_up_everything();
            if let Some(last) =
                process.chunks.last().filter(|_| !matches!(process.ending, Ending::Running | Ending::Unknown))
            {
                Chunk::collect_from_spool(folder, last)?;
            }
        }
        lookup.save(&record.id)
    };
    complete().and(saved).with_context(|| format!("cannot finish the recording in {folder_name}"))
}
