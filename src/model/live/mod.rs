//! A job that is still running. Each byte of its files is decoded once, however often it is asked.

mod card_usage;
mod follower;
mod growth;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use card_usage::CardUsage;
pub use follower::Follower;
pub use growth::Growth;

use super::job::{settle_endings, settle_places};
use super::{Ending, Process};
use crate::clock::now_us;
use crate::trace::{Folder, RunRecord};

/// Older chunks are read for this long at a time, so that the present stays fresh meanwhile.
const BACKLOG_SLICE: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct LiveJob {
    folder: PathBuf,
    /// These know who they are, their devices and their ends, but lack a full reading's totals.
    pub processes: Vec<Process>,
    /// One for each process.
    pub followers: Vec<Follower>,
    pub runs: Vec<RunRecord>,
    /// Why the folder gave nothing.
    pub problem: Option<String>,
    /// The place of each process in the lists, by the name of its files.
    places: HashMap<String, usize>,
}

impl LiveJob {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..Self::default() }
    }

    pub fn refresh(&mut self) {
        self.list_files();
        let before: Vec<Ending> = self.processes.iter().map(|process| process.ending).collect();
        let now = now_us();
        self.catch_up();
        // A process that exits between the reading and the look at its pid seems to have been killed.
        let has_just_vanished =
            |(it, was): (&Process, Ending)| it.ending == Ending::Vanished && was != it.ending;
        if self.processes.iter().zip(before).any(has_just_vanished) {
            self.list_files();
            self.catch_up();
        }
        for (process, follower) in self.processes.iter().zip(&mut self.followers) {
            if process.ending == Ending::Running {
                follower.seen_running = now;
            }
        }
        let began = Instant::now();
        for (process, follower) in self.processes.iter_mut().zip(&mut self.followers) {
            while follower.has_backlog() && began.elapsed() < BACKLOG_SLICE {
                follower.read_one_older_chunk(process);
            }
        }
    }

    fn list_files(&mut self) {
        let opened = Folder::open(&self.folder);
        self.problem = opened.as_ref().err().map(|error| format!("{error:#}"));
        let Ok(folder) = opened else { return };
        self.runs = folder.runs;
        for series in folder.series {
            let place = *self.places.entry(series.chunks[0].process.clone()).or_insert(self.processes.len());
            if let Some(process) = self.processes.get_mut(place) {
                process.series.chunks = series.chunks;
            } else {
                self.processes.push(Process::new(series));
                self.followers.push(Follower::default());
            }
        }
    }

    fn catch_up(&mut self) {
        for (process, follower) in self.processes.iter_mut().zip(&mut self.followers) {
            follower.catch_up(process);
        }
        settle_endings(&mut self.processes, &self.runs);
        settle_places(&mut self.processes);
    }

    pub fn has_backlog(&self) -> bool {
        self.followers.iter().any(Follower::has_backlog)
    }

    pub fn progress(&self) -> Progress {
        // A program that retries for ever must not keep the diagnosis running: only the first,
        // second, fourth and so on of its failures count.
        let failures = |process: &Process| process.failures.out_of_memory_count.checked_ilog2();
        let ending =
            |it: &Process| Some(it.ending).filter(|it| !matches!(it, Ending::Running | Ending::Unknown));
        let all = self.processes.iter().enumerate().map(|(place, it)| (place, ending(it), failures(it)));
        let milestones = all.filter(|(_, ending, failures)| ending.is_some() || failures.is_some());
        Progress {
            revision: self.followers.iter().map(|follower| follower.revision).sum(),
            milestones: milestones.collect(),
            ended_runs: self.runs.iter().filter(|run| run.status.is_some()).count(),
        }
    }
}

/// Equal for as long as nothing happens in a job.
#[derive(Default, Clone, PartialEq)]
pub struct Progress {
    revision: u64,
    milestones: Vec<(usize, Option<Ending>, Option<u32>)>,
    ended_runs: usize,
}

impl Progress {
    /// Whether something has ended or run out of memory since `earlier`.
    pub fn has_milestone_since(&self, earlier: &Self) -> bool {
        self.milestones != earlier.milestones || self.ended_runs != earlier.ended_runs
    }
}
