//! Where runs are recorded, and which was the latest.

use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use vramwhy_format::{DEFAULT_RUNS_FOLDER, hide_from_git, runs_folder_of, variable};

use crate::sys;

/// The folder of runs is large from this size, or from a tenth of the free space.
const LARGE_RUNS_FOLDER: u64 = 1 << 30;

pub(super) fn from_environment(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Our folder in the place that an XDG variable names, or in its default under the home folder.
pub(super) fn in_home(variable: &str, default: &str) -> Option<PathBuf> {
    let base = from_environment(variable).or_else(|| Some(from_environment("HOME")?.join(default)))?;
    Some(base.join("vramwhy"))
}

pub(super) fn digest(bytes: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    format!("{:016x}", hasher.finish())
}

fn named_by_environment() -> Option<PathBuf> {
    std::env::var_os(variable::DIR).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The file that names the last folder chosen with `-o` from this working directory.
fn pointer_file() -> Option<PathBuf> {
    let here = digest(std::env::current_dir().ok()?.as_os_str().as_bytes());
    Some(in_home("XDG_STATE_HOME", ".local/state")?.join(format!("latest-{here}")))
}

/// Makes the folder for a new run. An existing one is added to and never cleaned, since another
/// job may have its files mapped.
pub fn prepare_folder(chosen: Option<PathBuf>) -> Result<PathBuf> {
    let chosen = chosen.or_else(named_by_environment);
    let folder = chosen.clone().unwrap_or_else(|| {
        let by_time =
            || format!("{}-{}", jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S"), std::process::id());
        // The tasks of one srun or mpirun share a folder.
        let name = super::tasks::job_step().map_or_else(by_time, |step| step.name);
        Path::new(DEFAULT_RUNS_FOLDER).join(name)
    });
    fs::create_dir_all(&folder)
        .and_then(|()| tempfile::tempfile_in(&folder))
        .with_context(|| format!("cannot record in {} (choose another folder with -o)", folder.display()))?;
    if let Some(runs_folder) = runs_folder_of(&folder) {
        hide_from_git(runs_folder);
    }
    // The pointer is a convenience, so a failure to write it is ignored.
    if chosen.is_some()
        && let Some(pointer) = pointer_file()
    {
        let _ = pointer.parent().map(fs::create_dir_all);
        let _ = fs::write(pointer, folder.as_os_str().as_bytes());
    }
    Ok(folder)
}

/// Removes the folder that [`prepare_folder`] named for a run which then could not start, so that
/// it does not pass for the latest.
pub fn discard_if_empty(folder: &Path) {
    if folder.starts_with(DEFAULT_RUNS_FOLDER) {
        let _ = fs::remove_dir(folder);
    }
}

/// The folder of runs that `folder` lies in, and its size, if that has grown large.
pub fn large_runs_folder(folder: &Path) -> Option<(&Path, u64)> {
    let runs_folder = runs_folder_of(folder)?;
    let files = entries(runs_folder).flat_map(|run| entries(&run.path()));
    let size: u64 = files.filter_map(|file| file.metadata().ok()).map(|about| about.len()).sum();
    let free = sys::free_space(runs_folder);
    (size >= LARGE_RUNS_FOLDER.min(free / 10)).then_some((runs_folder, size))
}

/// Without the hidden ones, which other programs leave.
fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(|entry| !entry.file_name().as_bytes().starts_with(b"."))
}

/// `VRAMWHY_DIR`, or else the run most recently recorded from this working directory.
pub fn latest_run() -> Result<PathBuf> {
    let listed = entries(Path::new(DEFAULT_RUNS_FOLDER)).map(|entry| entry.path());
    let pointed_to = pointer_file().and_then(|file| Some(OsString::from_vec(fs::read(file).ok()?).into()));
    let runs = listed.chain(pointed_to).filter(|path| path.is_dir());
    let newest = || runs.max_by_key(|path| path.metadata().and_then(|about| about.modified()).ok());
    named_by_environment().or_else(newest).context(
        "no run has been recorded from this folder.\n\
         Record one with `vramwhy run -- python train.py`, or name one with `vramwhy report DIR`.",
    )
}
