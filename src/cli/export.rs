//! `vramwhy export`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::selection::Selection;
use super::values::parse_moment;
use crate::export::{Export, Format};
use crate::output::{Output, complain};
use crate::report::At;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vramwhy export --format pytorch --to oom -o oom.pickle
  vramwhy export DIR --format perfetto -o job.pftrace
  vramwhy export DIR --format pprof --to peak -o peak.pb.gz
  vramwhy export DIR --format jsonl --rank 0 --from 60s --to 90s -o -")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// The viewer to write for
    #[arg(long)]
    format: Format,
    /// The file to write, or - for stdout
    #[arg(short, long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    output: PathBuf,
    /// Begin with what is live at this moment: oom, peak, end, or a time such as 90s
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    from: Option<At>,
    /// Stop at this moment [default: end for pytorch and pprof, and otherwise the last event]
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    to: Option<At>,
}

pub fn main(Arguments { selection, format, output, from, to }: Arguments) -> Result<()> {
    let is_binary = format != Format::Jsonl;
    let output = Output::open(&output)?;
    ensure!(
        !(is_binary && output.is_terminal()),
        "this format is binary, and would garble the terminal. Name a file with -o, or use a pipe."
    );

    let job = selection.read(None)?;
    if output.is_terminal() {
        crate::progress::hide_always();
    }
    let folder = job.folder.display();
    ensure!(!job.processes.is_empty(), "there is nothing to export: no process in {folder} used CUDA.");
    let chosen = job.processes.iter().filter(|process| selection.filter().includes(process)).collect();
    let export = Export::plan(format, chosen, from, to)?;
    let mut notes = Vec::new();
    output.write(|out| export.write(out).map(|found| notes = found))?;
    job.problems.iter().chain(&notes).for_each(|note| complain(note));
    Ok(())
}
