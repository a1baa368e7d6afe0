//! All that one pass over a process's recording learns.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use vramwhy_format::{ChunkName, parse_size, variable};

use super::cards::Outlook;
use super::failures::Failures;
use super::ranks::Place;
use super::{Course, Ending, Fate};
use crate::trace::{Card, Exception, Identity, Series, Stacks};

/// A point in a recording: after this many events of this chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Position {
    /// An index into the series.
    pub chunk: usize,
    pub events: u64,
}

/// What a measurement of free memory left unexplained.
#[derive(Debug, Clone, Copy)]
pub struct Outside {
    pub outside: u64,
    pub time: u64,
}

/// Enough to rebuild the ledger of an instant, by reading one chunk again.
#[derive(Debug, Clone, Copy, Default)]
pub struct Moment {
    pub position: Position,
    pub time: u64,
    /// The device's latest measurement by then.
    pub reading: Option<Outside>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Peak {
    pub bytes: u64,
    pub moment: Moment,
}

impl Peak {
    #[inline]
    pub fn offer(&mut self, bytes: u64, moment: Moment) {
        if bytes > self.bytes {
            *self = Self { bytes, moment };
        }
    }
}

/// A stretch of time in which the ledger's share of the card did not change.
#[derive(Debug, Clone, Copy)]
pub struct Lull {
    pub from: u64,
    pub to: u64,
    pub explained: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Sums {
    pub driver: u64,
    pub tensors: u64,
    pub segments: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Device {
    pub card: Option<Card>,
    /// The total that `cuMemGetInfo` gives, which is what its free bytes are a part of.
    pub measured_total: Option<u64>,
    pub driver_peak: u64,
    pub driver_allocations: u64,
    pub tensor_peak: u64,
    pub tensor_allocations: u64,
    /// By PyTorch's own count, and by the segments that we saw it take.
    pub reserved_peak: u64,
    pub segments_peak: u64,
    /// The most by which PyTorch's counts of live and of reserved bytes ever differed from ours.
    pub live_mismatch: u64,
    pub reserved_mismatch: u64,
    /// Whether PyTorch's allocator asked the driver for memory, whether or not we saw its tensors.
    pub torch_allocated: bool,
    pub reading: Option<Outside>,
    /// The latest few, and last of all the one that is still going on.
    pub lulls: VecDeque<Lull>,
    pub outlook: Outlook,
    pub most_in_use: Peak,
    pub most_from_driver: Peak,
    /// The bytes that [`Self::peak`] is of, over the whole run.
    pub trend: Course,
    /// When Python began to shut down, or else the last event.
    pub end: Moment,
    pub at_end: Sums,
    /// The last event at or before the time that the user asked for.
    pub at_time: Option<Moment>,
}

impl Device {
    pub fn total(&self) -> Option<u64> {
        self.measured_total.or(self.card.as_ref().map(|card| card.total)).filter(|&total| total > 0)
    }

    pub(super) fn note_explained(&mut self, explained: u64, time: u64) {
        const SHORTEST_LULL_US: u64 = 50_000;
        const LULLS_KEPT: usize = 256;
        if self.lulls.back().is_some_and(|lull| lull.explained == explained) {
            return;
        }
        if let Some(ended) =
            self.lulls.pop_back().filter(|lull| time.saturating_sub(lull.from) >= SHORTEST_LULL_US)
        {
            self.lulls.push_back(Lull { to: time, ..ended });
        }
        self.lulls.drain(..self.lulls.len().saturating_sub(LULLS_KEPT));
        self.lulls.push_back(Lull { from: time, to: u64::MAX, explained });
    }

    /// Where tensors are seen, idle cache is not use, so the driver's own peak would mislead.
    pub fn peak(&self) -> Peak {
        if self.tensor_allocations > 0 { self.most_in_use } else { self.most_from_driver }
    }
}

#[derive(Default)]
pub struct Process {
    pub folder: PathBuf,
    pub chunks: Vec<ChunkName>,
    pub identity: Identity,
    pub settings: BTreeMap<String, String>,
    pub facts: BTreeMap<String, String>,
    pub place: Place,
    pub stacks: Stacks,
    /// The time at which each chunk that could be read begins, by its place in the series.
    pub chunk_times: Vec<(usize, u64)>,
    pub devices: BTreeMap<u32, Device>,
    pub failures: Failures,
    /// The latest few censuses, by number, and when each was begun.
    pub censuses: Vec<(u32, Position)>,
    pub last_position: Position,
    /// The time of the last event.
    pub duration: u64,
    pub python_shut_down: bool,
    pub exception: Option<Exception>,
    pub recorded_exit: bool,
    pub ending: Ending,
    pub fate: Fate,
    /// Whether the command that it is part of failed.
    pub job_failed: bool,
    /// Why the shim stopped recording early.
    pub stopped: Option<String>,
    /// What was damaged, in words.
    pub losses: Vec<String>,
    /// The stretches of time whose events are not in the recording.
    pub gaps: Vec<(u64, u64)>,
    /// Whether events are missing after the last that could be read.
    pub lacks_tail: bool,
    pub unreached_spool: Option<PathBuf>,
}

impl Process {
    pub fn new(series: Series) -> Self {
        Self { folder: series.folder, chunks: series.chunks, ..Self::default() }
    }

    /// The id of the `vramwhy run` that started it; empty if none did.
    pub fn run(&self) -> &str {
        self.settings.get(variable::RUN).map_or("", String::as_str)
    }

    /// The options that the environment gave PyTorch's allocator.
    pub fn allocator_options(&self) -> &str {
        // PyTorch reads the old name first, and does not merge the two.
        let text = self.settings.get("PYTORCH_CUDA_ALLOC_CONF").or(self.settings.get("PYTORCH_ALLOC_CONF"));
        text.map_or("", String::as_str)
    }

    /// The process's own limit, if the error that it ended on names one.
    pub fn stated_limit(&self) -> Option<u64> {
        let (before, _) = self.exception.as_ref()?.message.split_once(" allowed;")?;
        parse_size(before.rsplit(". ").next()?)
    }

    pub fn has_allocator_option(&self, option: &str, value: &str) -> bool {
        let mut options = self.allocator_options().split(',').filter_map(|each| each.split_once(':'));
        options.any(|(name, given)| (name.trim(), given.trim()) == (option, value))
    }

    pub fn has_cache_turned_off(&self) -> bool {
        self.settings.get("PYTORCH_NO_CUDA_MEMORY_CACHING").is_some_and(|value| value != "0")
    }

    /// Whether PyTorch asked the driver for each tensor by itself, and reported none.
    pub fn has_uncached_tensors(&self, ordinal: u32) -> bool {
        let has_no_cache =
            self.has_allocator_option("backend", "cudaMallocAsync") || self.has_cache_turned_off();
        has_no_cache && self.devices.get(&ordinal).is_some_and(|device| device.tensor_allocations == 0)
    }

    pub fn rank(&self) -> Option<u32> {
        self.place.rank
    }
}
