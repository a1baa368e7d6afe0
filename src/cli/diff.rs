//! `vramwhy diff`

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::selection::Selection;
use super::values::parse_moment;
use crate::diff::{self, Side};
use crate::launch::latest_run;
use crate::output::{print, print_text};
use crate::report::{At, json};

#[derive(clap::Args)]
#[command(after_help = "WHEN is oom, peak, end, or a time such as 90s or 1h30m.

Examples:
  vramwhy diff old new                 two runs, each at its peak
  vramwhy diff old new --at end        what each never freed
  vramwhy diff old@peak new@oom        each at a moment of its own
  vramwhy diff DIR@60s DIR@90s         two moments of one run
  vramwhy diff --from 60s --to 90s     the same, for the latest run")]
pub struct Arguments {
    /// The run before, as DIR or DIR@WHEN [default: $VRAMWHY_DIR, or the latest run made from this folder]
    #[arg(value_name = "A", value_hint = clap::ValueHint::AnyPath)]
    before: Option<PathBuf>,
    /// The run after, as DIR or DIR@WHEN [default: the same run as A]
    #[arg(value_name = "B", value_hint = clap::ValueHint::AnyPath)]
    after: Option<PathBuf>,
    /// The moment of both runs [default: peak]
    #[arg(long, value_name = "WHEN", value_parser = parse_moment, conflicts_with_all = ["from", "to"])]
    at: Option<At>,
    /// The moment of A
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    from: Option<At>,
    /// The moment of B [default, with one run: end]
    #[arg(long, value_name = "WHEN", value_parser = parse_moment)]
    to: Option<At>,
    /// Only this rank
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Only this process, when both moments are of one run
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

/// Splits `DIR@WHEN`. A folder whose own name has an `@` in it is left whole.
fn split(argument: Option<PathBuf>, flag: Option<At>) -> Result<(Option<PathBuf>, Option<At>)> {
    let Some(argument) = argument else { return Ok((None, flag)) };
    let bytes = argument.as_os_str().as_bytes();
    let at = match bytes.iter().rposition(|&byte| byte == b'@') {
        Some(at) if !argument.exists() => at,
        _ => return Ok((Some(argument), flag)),
    };
    let folder = if at > 0 { Some(Path::new(OsStr::from_bytes(&bytes[..at]))) } else { None };
    let moment = match parse_moment(&String::from_utf8_lossy(&bytes[at + 1..])) {
        Err(_) if folder.is_some_and(|folder| !folder.exists()) => return Ok((Some(argument), flag)),
        moment => moment.map_err(|why| anyhow!("after the @ in {}: {why}.", argument.display()))?,
    };
    ensure!(flag.is_none(), "{} has a moment already, so leave out --from or --to.", argument.display());
    Ok((folder.map(Path::to_owned), Some(moment)))
}

pub fn main(arguments: Arguments) -> Result<()> {
    let Arguments { at, rank, pid, json, .. } = arguments;
    let names_two = arguments.after.is_some();
    let (before, from) = split(arguments.before, arguments.from)?;
    let (after, to) = split(arguments.after, arguments.to)?;
    ensure!(
        names_two || (from.is_some() && at.is_none()),
        "name two runs, as in `vramwhy diff old new`, \
         or two moments, as in `vramwhy diff DIR --from 60s --to peak`."
    );
    let default_at = at.unwrap_or(if names_two { At::Peak } else { At::End });
    let before = before.map_or_else(latest_run, Ok)?;
    let after = after.unwrap_or_else(|| before.clone());
    let is_one_run =
        before.canonicalize().is_ok_and(|one| after.canonicalize().is_ok_and(|other| one == other));

    let read = |folder: PathBuf, at: At| {
        let context = format!("cannot compare {}", folder.display());
        let selection = Selection { folder: Some(folder), rank, pid };
        let job = selection.read(Some(at)).context(context)?;
        anyhow::Ok(Side::new(job, at, selection.filter()))
    };
    let sides = [read(before, from.unwrap_or(default_at))?, read(after, to.unwrap_or(default_at))?];
    let diff = diff::compare(&sides, is_one_run)?;
    if json {
        return print(|out| json::write(out, &diff));
    }
    print_text(diff::text::render(&diff))
}
