//! `vramwhy report`

use std::process::ExitCode;

use anyhow::Result;

use super::choice::{Choice, parse_moment};
use crate::report::text::{self, Length};
use crate::report::{self, At, Options};
use crate::trace::Lookup;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// With --json, list every live allocation, segment and block, with whole stacks
    #[arg(long, requires = "json")]
    details: bool,
    /// Show one moment, with every row: oom, peak, end, or a time such as 90s or 1h30m
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    at: Option<At>,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { choice, json, details, at } = arguments;
    let mut job = choice.read(at)?;
    let mut lookup = Lookup::new(&job.folder);
    let report =
        report::build(&mut job, &mut lookup, Options { at, details, rank: choice.rank, pid: choice.pid });
    super::print(|out| {
        if json {
            serde_json::to_writer_pretty(&mut *out, &report)?;
            return writeln!(out);
        }
        let length = if at.is_some() { Length::Full } else { Length::Summary };
        out.write_all(text::render(&report, length).as_bytes())
    })
}
