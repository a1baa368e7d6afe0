//! `vramwhy top`

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::launch::latest_run;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run's folder [default: $VRAMWHY_DIR, or the latest run made from this folder]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

pub fn main(arguments: Arguments) -> Result<()> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal, and its output is not one.\n\
         `vramwhy report` also works on a running job, and prints text or --json."
    );
    let folder = arguments.folder.map_or_else(latest_run, Ok)?;
    ensure!(!folder.is_file(), "{} is a file. Name the folder that a run is recorded in.", folder.display());
    crate::top::watch(folder)
}
