//! `vramwhy whatif`

use anyhow::{Result, ensure};

use super::selection::Selection;
use super::values::parse_size;
use crate::allocator::Settings;
use crate::output::{print, print_text};
use crate::report::text;
use crate::units::size;
use crate::whatif::{LARGEST_CARD, Question, ask};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vramwhy whatif                                    compare the usual settings, and find the smallest card
  vramwhy whatif --conf expandable_segments:True    would this have helped?
  vramwhy whatif DIR --capacity 24G                 would it fit on a 24 GiB card?")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Allocator settings to use instead of the recorded ones, as in PYTORCH_CUDA_ALLOC_CONF
    #[arg(long, value_name = "SETTINGS")]
    conf: Option<Settings>,
    /// The size of the card, such as 24G [default: the recorded card's]
    #[arg(long, value_name = "SIZE", value_parser = parse_capacity)]
    capacity: Option<u64>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn parse_capacity(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        ..0x10_0000 => Err("that is under 1 MiB. Give a unit, as in 24G or 24576MiB".to_owned()),
        LARGEST_CARD.. => Err(format!("that is not under {}", size(LARGEST_CARD))),
        bytes => Ok(bytes),
    }
}

pub fn main(Arguments { selection, conf, capacity, json }: Arguments) -> Result<()> {
    let job = selection.read(None)?;
    let chosen = job.processes.iter().filter(|process| selection.filter().includes(process));
    let answer = ask(Question { conf, capacity_bytes: capacity }, chosen, job.problems);
    let such = if selection.filter().is_whole_job() { "" } else { "such " };
    let reason = format!("no {such}process in {} asked for GPU memory", job.folder.display());
    ensure!(!answer.gpus.is_empty(), "there is nothing to replay: {reason}.");
    if json {
        return print(|out| crate::report::json::write(out, &answer));
    }
    print_text(text::whatif::render(&answer))
}
