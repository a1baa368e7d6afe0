//! `vramwhy report`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::choice::{Choice, parse_moment};
use super::output::Output;
use crate::report::text::{self, Length, Palette};
use crate::report::{self, At, Options};
use crate::trace::Lookup;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Write one page with pictures, which works offline; - for standard output
    #[arg(long, value_name = "FILE", conflicts_with = "json", value_hint = clap::ValueHint::FilePath)]
    html: Option<PathBuf>,
    /// With --json, list every live allocation, segment and block, with whole stacks
    #[arg(long, requires = "json", conflicts_with = "html")]
    details: bool,
    /// Show one moment, with every row: oom, peak, end, or a time such as 90s or 1h30m
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    at: Option<At>,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { choice, json, html, details, at } = arguments;
    // Before the run is read, so that a bad name costs no wait.
    let file = html.as_deref().filter(|&path| path != "-").map(Output::open).transpose()?;
    let mut job = choice.read(at)?;
    let mut lookup = Lookup::new(&job.folder);
    let options = Options { at, details, rank: choice.rank, pid: choice.pid };
    let report = report::build(&mut job, &mut lookup, options);
    if html.is_some() {
        let page = report::html::render(&mut job, &mut lookup, &report, options);
        let write = |out: &mut dyn Write| out.write_all(page.as_bytes());
        return match file {
            Some(file) => file.write(write).map(|()| ExitCode::SUCCESS),
            None => super::print(write),
        };
    }
    super::print(|out| {
        if json {
            return report::json::write(out, &report);
        }
        let length = if at.is_some() { Length::Full } else { Length::Summary };
        out.write_all(text::render(&report, length, Palette::of(&io::stdout())).as_bytes())
    })
}
