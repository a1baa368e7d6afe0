//! The command line: a file for each subcommand.

mod check;
mod completions;
mod diff;
mod doctor;
mod export;
mod library;
mod output;
mod report;
mod run;
mod selection;
mod top;
mod whatif;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::report::text::page::printable;

/// Bad use, or input that cannot be read. clap exits with it too.
const BAD_USE: u8 = 2;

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
    #[command(hide = true, name = crate::launch::SAMPLER_SUBCOMMAND)]
    Sample { folder: std::path::PathBuf },
    #[command(hide = true, name = crate::launch::SENTINEL_SUBCOMMAND)]
    Sentinel { pid: u32, job: Vec<std::ffi::OsString> },
    #[command(hide = true, name = crate::doctor::PROBE_SUBCOMMAND)]
    Probe { probe: String },
}

pub fn main() -> ExitCode {
    main_with(std::env::args_os())
}

pub fn main_with(arguments: impl IntoIterator<Item: Into<std::ffi::OsString> + Clone>) -> ExitCode {
    let arguments: Vec<std::ffi::OsString> = arguments.into_iter().map(Into::into).collect();
    let parsed = Arguments::try_parse_from(&arguments).unwrap_or_else(|error| refuse(error, &arguments));
    if parsed.verbose {
        let mut logger = env_logger::Builder::new();
        logger.filter_module("vramwhy", log::LevelFilter::Debug);
        logger.format(|out, record| writeln!(out, "vramwhy: {}", printable(&record.args().to_string())));
        // The fuzzer calls this more than once.
        let _ = logger.try_init();
    }
    let outcome = match parsed.command {
        Command::Run(arguments) => run::main(arguments),
        Command::Report(arguments) => report::main(arguments),
        Command::Sample { folder } => {
            crate::launch::sample_until_input_ends(&folder).map(|()| ExitCode::SUCCESS)
        }
        Command::Sentinel { pid, .. } => {
            crate::launch::run_sentinel(pid);
            Ok(ExitCode::SUCCESS)
        }
        Command::Probe { probe } => crate::doctor::answer(&probe).map(|()| ExitCode::SUCCESS),
        Command::Top(arguments) => top::main(arguments),
        Command::Whatif(arguments) => whatif::main(arguments),
        Command::Diff(arguments) => diff::main(arguments),
        Command::Check(arguments) => check::main(arguments),
        Command::Export(arguments) => export::main(arguments),
        Command::Doctor(arguments) => doctor::main(arguments),
        Command::Completions(arguments) => completions::main(arguments),
        Command::Lib => library::main(),
    };
    outcome.unwrap_or_else(|error| {
        complain(&format!("{error:#}"));
        ExitCode::from(BAD_USE)
    })
}

/// Unlike `eprintln!`, this does not panic when the terminal has gone.
fn complain(message: &str) {
    let _ = writeln!(io::stderr(), "vramwhy: {}", printable_lines(message));
}

fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// clap quotes a bad argument as it is, so one with control characters is refused as it will be shown.
fn refuse(error: clap::Error, arguments: &[std::ffi::OsString]) -> ! {
    let shown = arguments.iter().map(|argument| printable(&argument.to_string_lossy()));
    match Arguments::try_parse_from(shown) {
        Err(harmless) => harmless.exit(),
        Ok(_) => {
            complain(&error.to_string());
            std::process::exit(BAD_USE.into())
        }
    }
}

/// A reader that has seen enough, as `head` does, is no error.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<ExitCode> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write the output: {error}")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
