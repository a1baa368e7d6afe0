//! The command line: a file for the arguments of each subcommand.

mod check;
mod completions;
mod diff;
mod doctor;
mod export;
mod report;
mod run;
mod selection;
mod top;
mod values;
mod whatif;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::launch;
use crate::output::{BAD_USE, complain, print_text};
use crate::report::printable;

/// Tells you where your GPU memory went, with no change to your program.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  vramwhy doctor                   check that tracing works on this machine
  vramwhy run -- python train.py   record a program, and print its report
  vramwhy top                      watch it from another terminal
  vramwhy report --at peak         every line that held memory at its peak
  vramwhy help COMMAND             a command's options, and more examples"
)]
struct Arguments {
    /// Log on stderr what each rule saw, and why it did or did not fire
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a command, then print its report on stderr and exit as it did
    #[command(after_help = "Examples:
  vramwhy run -- python train.py --epochs 3
  vramwhy run -o runs/big-batch -- ./server
  vramwhy run -- torchrun --nproc-per-node=8 train.py
  srun vramwhy run -- python train.py")]
    Run(run::Arguments),
    /// Print the report of a recorded run
    #[command(after_help = "Examples:
  vramwhy report                     the latest run made from this folder
  vramwhy report --at peak           every line that held memory at the peak
  vramwhy report --html page.html    one page with pictures, to open or to mail
  vramwhy report DIR --rank 3        one rank of a job
  vramwhy report DIR --json          the same figures, for a script")]
    Report(report::Arguments),
    /// Watch a running job: each GPU and rank, its trend, its top lines, and findings
    #[command(after_help = "Examples:
  vramwhy top                  the latest run made from this folder
  vramwhy top runs/big-batch   a job started with `vramwhy run -o`")]
    Top(top::Arguments),
    /// Test allocator settings or another card on a recorded run, without running it again
    Whatif(whatif::Arguments),
    /// Show what changed between two runs, or two moments of one
    Diff(diff::Arguments),
    /// Exit with 1 if a run has a cause or a warning, or went past a limit: a gate for CI
    Check(check::Arguments),
    /// Convert a run for PyTorch's viewer, Perfetto, pprof, pandas or DuckDB
    Export(export::Arguments),
    /// Say what this machine supports, and prove it by tracing a few allocations
    Doctor(doctor::Arguments),
    /// Print a completion script for a shell
    Completions(completions::Arguments),
    /// Print the path of the library, for use with LD_PRELOAD
    #[command(after_help = "Examples:
  LD_PRELOAD=$(vramwhy lib) VRAMWHY_DIR=DIR python train.py
  vramwhy report DIR")]
    Lib,
    #[command(hide = true, name = launch::SAMPLER_SUBCOMMAND)]
    Sample { folder: std::path::PathBuf },
    #[command(hide = true, name = launch::SENTINEL_SUBCOMMAND)]
    Sentinel { pid: u32, job: Vec<OsString> },
    #[command(hide = true, name = crate::doctor::PROBE_SUBCOMMAND)]
    Probe { probe: String },
}

pub fn main() -> ExitCode {
    main_with(std::env::args_os())
}

pub fn main_with(arguments: impl IntoIterator<Item: Into<OsString> + Clone>) -> ExitCode {
    let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    let parsed = Arguments::try_parse_from(&arguments).unwrap_or_else(|error| refuse(error, &arguments));
    if parsed.verbose {
        let mut logger = env_logger::Builder::new();
        logger.filter_module("vramwhy", log::LevelFilter::Debug);
        logger.format(|out, record| writeln!(out, "vramwhy: {}", printable(&record.args().to_string())));
        // The fuzzer calls this more than once.
        let _ = logger.try_init();
    }
    dispatch(parsed.command).unwrap_or_else(|error| {
        complain(&format!("{error:#}"));
        ExitCode::from(BAD_USE)
    })
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(arguments) => return Ok(run::main(arguments)),
        Command::Check(arguments) => return check::main(arguments),
        Command::Doctor(arguments) => return doctor::main(arguments),
        Command::Report(arguments) => report::main(arguments)?,
        Command::Top(arguments) => top::main(arguments)?,
        Command::Whatif(arguments) => whatif::main(arguments)?,
        Command::Diff(arguments) => diff::main(arguments)?,
        Command::Export(arguments) => export::main(arguments)?,
        Command::Completions(arguments) => completions::main(arguments, &Arguments::command())?,
        Command::Lib => {
            print_text([launch::install_library()?.as_os_str().as_encoded_bytes(), b"\n"].concat())?
        }
        Command::Sample { folder } => launch::sample_until_input_ends(&folder)?,
        Command::Sentinel { pid, .. } => launch::run_sentinel(pid),
        Command::Probe { probe } => crate::doctor::answer(&probe)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// clap quotes a bad argument as it is, so one with control characters is refused as it will be shown.
fn refuse(error: clap::Error, arguments: &[OsString]) -> ! {
    let shown = arguments.iter().map(|argument| printable(&argument.to_string_lossy()));
    match Arguments::try_parse_from(shown) {
        Err(harmless) => harmless.exit(),
        Ok(_) => {
            complain(&error.to_string());
            std::process::exit(BAD_USE.into())
        }
    }
}
