//! `vramwhy check`

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use super::capacity::parse_capacity;
use super::selection::Selection;
use super::values::parse_size;
use crate::check::{Outcome, check};
use crate::output::{BAD_USE, print_text};

#[derive(clap::Args)]
#[command(after_help = "Exit status:
  0  passed
  1  a cause or a warning was found, or the peak is over the limit
  2  cannot judge: nothing was recorded, the recording is damaged or incomplete,
     or the program is still running or failed for some other reason

Examples:
  vramwhy run -o memory -- python train.py --steps 50
  vramwhy check memory --max-peak 20GiB")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Fail if any one process ever had more than this in use on any one GPU: its tensors and its other
    /// driver memory, without PyTorch's idle cache or the CUDA context
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_peak: Option<u64>,
    /// The size of the card that PyTorch's snapshot was taken on, which the snapshot does not give
    #[arg(long, value_name = "SIZE", value_parser = parse_capacity)]
    capacity: Option<u64>,
}

pub fn main(Arguments { selection, max_peak, capacity }: Arguments) -> Result<ExitCode> {
    let job = selection.read_on_card(None, capacity)?;
    let (outcome, text) = check(&job, selection.filter(), max_peak);
    if outcome == Outcome::Inconclusive {
        let _ = io::stderr().write_all(text.as_bytes());
        return Ok(ExitCode::from(BAD_USE));
    }
    print_text(text)?;
    Ok(if outcome == Outcome::Passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
