//! Makes a recording, in memory, of each of PyTorch's memory snapshots. Every command then reads
//! that as it reads any other.

mod convert;
mod frames;
mod history;
mod pickle;
mod sizes;
mod snapshot;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use flate2::bufread::MultiGzDecoder;

use crate::progress::Progress;
use crate::trace::{Folder, Series, holds_recording};
use pickle::LARGEST_PICKLE;
use snapshot::Snapshot;

const EXTENSIONS: [&str; 2] = [".pickle", ".pkl"];

/// `None` if `path` is neither a file nor a folder of snapshots. `capacity` is the size of their card.
pub fn open(path: &Path, capacity: Option<u64>) -> Result<Option<Folder>> {
    let files = if path.is_file() { vec![path.to_owned()] } else { snapshots_in(path) };
    if files.is_empty() {
        return Ok(None);
    }
    let mut ranks: Vec<u32> = files.iter().filter_map(|file| rank_of(file)).collect();
    ranks.sort_unstable();
    ranks.dedup();
    ensure!(
        files.len() == 1 || ranks.len() == files.len(),
        "{} holds {} snapshots, and their names do not give each its own rank, as rank0.pickle does.\n\
         Name one of them, such as {}.",
        path.display(),
        files.len(),
        files[0].display()
    );
    let progress = Progress::new("Reading snapshots", files.len());
    let import = |file: &PathBuf| -> Result<Series> {
        let snapshot = read(file).map_err(|error| anyhow!("{} {error}.", file.display()))?;
        progress.advance();
        convert::to_recording(snapshot, file, rank_of(file), capacity)
    };
    Ok(Some(Folder::of_imports(path, files.iter().map(import).collect::<Result<_>>()?)))
}

fn snapshots_in(folder: &Path) -> Vec<PathBuf> {
    if holds_recording(folder) {
        return Vec::new();
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> =
        entries.map(|entry| entry.path()).filter(|it| stem(it).is_some() && it.is_file()).collect();
    files.sort();
    files
}

/// `None` unless it is named as a snapshot. macOS leaves a `._NAME` beside each file that it copies.
fn stem(file: &Path) -> Option<String> {
    let name = file.file_name()?.to_string_lossy().to_lowercase();
    let stem =
        EXTENSIONS.iter().find_map(|extension| name.trim_end_matches(".gz").strip_suffix(extension))?;
    (!stem.starts_with('.')).then(|| stem.to_owned())
}

/// From a name such as `rank3_memory_snapshot.pickle`, `oom-rank_03.pkl` or `3.pickle`.
fn rank_of(file: &Path) -> Option<u32> {
    let stem = stem(file)?;
    let after_word = stem.split("rank").skip(1).find_map(|rest| {
        rest.trim_start_matches(['_', '-', '.', '=', ' '])
            .split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    });
    after_word.or(stem.parse().ok())
}

/// An error completes the sentence "FILE ...".
fn read(path: &Path) -> Result<Snapshot> {
    let unreadable = |error| anyhow!("cannot be read: {error}");
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    ensure!(size <= LARGEST_PICKLE, "is past the limit of {} GiB", LARGEST_PICKLE >> 30);
    let mut input = BufReader::new(file);
    match input.fill_buf().map_err(unreadable)? {
        [] => bail!("is empty"),
        [0x1f, 0x8b, ..] => Snapshot::read(MultiGzDecoder::new(input)),
        [0x80, 2..=5, ..] => Snapshot::read(input),
        [b'P', b'K', ..] => bail!(
            "is a zip archive, as a checkpoint from torch.save is. A memory snapshot comes from \
             torch.cuda.memory._dump_snapshot()"
        ),
        _ => bail!(
            "is a file, and not one of PyTorch's memory snapshots. Name one, or the folder that a run was recorded in"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_says_so_gives_a_rank() {
        for (name, rank) in [
            ("rank3_memory_snapshot.pickle", Some(3)),
            ("torch_memory_Rank_012_pid77.pkl.gz", Some(12)),
            ("frank-rank-2.pickle", Some(2)),
            ("5.pickle", Some(5)),
            ("step_100.pickle", None),
            ("ranked.pickle", None),
        ] {
            assert_eq!(rank_of(Path::new(name)), rank, "{name}");
        }
    }
}
