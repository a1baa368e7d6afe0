//! All the processes that were recorded in one folder.

mod endings;
mod failure_order;
mod footprint;
mod neighbours;
mod ranks;
mod untraced_errors;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

pub(super) use endings::settle_endings;
pub use neighbours::{Neighbour, Relation, SharedCards};
pub(super) use ranks::settle_places;

use super::nvml::Samples;
use super::process::Process;
use super::summarize::summarize;
use crate::progress::Progress;
use crate::trace::{Folder, RunRecord, Series};
use crate::{import, parallel};

/// The moments and censuses that a whole job keeps once built have at most this many blocks and objects.
const MEMO_ROOM: usize = 200_000;

pub struct Job {
    pub folder: PathBuf,
    pub runs: Vec<RunRecord>,
    /// In the order that they began to use CUDA.
    pub processes: Vec<Process>,
    /// What could not be read at all, in words.
    pub problems: Vec<String>,
}

impl Job {
    /// `wanted_time` is a moment to mark in each process, in microseconds since it began to use CUDA.
    pub fn read(path: &Path, wanted_time: Option<u64>) -> Result<Self> {
        Self::read_on_card(path, wanted_time, None)
    }

    /// `path` may also name PyTorch's snapshots, and `capacity` is then the size of their card.
    pub fn read_on_card(path: &Path, wanted_time: Option<u64>, capacity: Option<u64>) -> Result<Self> {
        let Some(snapshots) = import::open(path, capacity)? else {
            let folder = Folder::open(path)?;
            ensure!(
                capacity.is_none(),
                "--capacity is for PyTorch's snapshots. A recording has its card's size, and `vramwhy whatif` tries another."
            );
            return Self::from_folder(folder, wanted_time);
        };
        Self::from_folder(snapshots, wanted_time)
    }

    /// Only what these `vramwhy run` commands started. Others may have written to the same folder.
    pub fn read_runs(mut folder: Folder, runs: Vec<RunRecord>) -> Result<Self> {
        let ids: HashSet<&str> = runs.iter().map(|run| run.id.as_str()).collect();
        folder.series.retain(|series| series.run().is_none_or(|id| ids.contains(id.as_str())));
        folder.runs = runs;
        folder.problems.clear();
        Self::from_folder(folder, None)
    }

    fn from_folder(folder: Folder, wanted_time: Option<u64>) -> Result<Self> {
        let samples = Samples::new(folder.samples());
        let Folder { path: folder, series, runs, mut problems, .. } = folder;
        let mut processes = Vec::new();
        let progress = Progress::new("Reading", series.iter().map(|series| series.chunks.len()).sum());
        let read = |series: Series| {
            (folder.join(series.chunks[0].to_string()), summarize(series, wanted_time, &progress))
        };
        for (first, outcome) in parallel::map(series, read) {
            match outcome? {
                Ok(process) => processes.push(process),
                Err(losses) if losses.is_empty() => problems.push(format!("{} is empty.", first.display())),
                Err(losses) => problems.extend(losses.into_iter().map(|loss| format!("{loss}."))),
            }
        }
        drop(progress);
        if processes.is_empty() && runs.is_empty() {
            bail!("nothing in {} can be read.\n{}", folder.display(), problems.join("\n"));
        }
        processes.sort_by_key(|process| process.identity.started_us);
        settle_endings(&mut processes, &runs);
        settle_places(&mut processes);
        untraced_errors::settle_untraced_errors(&mut processes);
        failure_order::settle_failure_order(&mut processes, &runs);
        let count = processes.len();
        for process in &mut processes {
            process.memo_room = MEMO_ROOM / count;
            for device in process.devices.values_mut() {
                let Some(card) = &device.card else { continue };
                device.nvml = samples
                    .nvml(&process.identity, process.duration, card, &device.plateaus)
                    .unwrap_or_default();
            }
        }
        Ok(Self { folder, runs, processes, problems })
    }
}
