//! `vramwhy report`

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::choice::{Choice, parse_moment};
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
    let file = html.as_deref().filter(|&path| path != "-").map(PageFile::open).transpose()?;
    let mut job = choice.read(at)?;
    let mut lookup = Lookup::new(&job.folder);
    let options = Options { at, details, rank: choice.rank, pid: choice.pid };
    let report = report::build(&mut job, &mut lookup, options);
    if html.is_some() {
        let page = report::html::render(&mut job, &mut lookup, &report, options);
        return match file {
            Some(file) => file.save(&page).map(|()| ExitCode::SUCCESS),
            None => super::print(|out| out.write_all(page.as_bytes())),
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

/// It is opened before the run is read, so that a bad name costs no wait.
struct PageFile {
    path: PathBuf,
    /// It takes the file's place when it is whole. A device or a pipe has none.
    draft: Option<NamedTempFile>,
}

impl PageFile {
    fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        ensure!(
            !path.is_dir(),
            "{shown} is a folder. Name the page to write: vramwhy report DIR --html FILE"
        );
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|it| !it.is_file()) {
            return Ok(Self { path: path.to_owned(), draft: None });
        }
        // A link stays a link, and what it points to is replaced.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
        ensure!(folder.is_dir(), "cannot write {shown}: there is no folder {}.", folder.display());
        let permissions = existing.map_or(Permissions::from_mode(0o666), |it| it.permissions());
        let draft = tempfile::Builder::new().permissions(permissions).tempfile_in(folder);
        Ok(Self { draft: Some(draft.with_context(|| format!("cannot write {shown}"))?), path })
    }

    fn save(self, page: &str) -> Result<()> {
        let written = match self.draft {
            Some(mut draft) => {
                draft.write_all(page.as_bytes()).and_then(|()| Ok(draft.persist(&self.path).map(drop)?))
            }
            None => File::create(&self.path).and_then(|mut file| file.write_all(page.as_bytes())),
        };
        written
            .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
