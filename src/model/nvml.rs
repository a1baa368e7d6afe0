//! Joins NVML's samples to the traced processes, by physical GPU and by time.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::trace::{Card, CardSample, GpuProcess, Identity, Sample};

/// A call is recorded when it returns, which may be this long after the driver did its work.
const CALL_MARGIN_US: u64 = 30_000;
/// An older sample says nothing about now. The sampler writes one at least every second.
const STALE_US: u64 = 3_000_000;

/// One card's part of a sample.
#[derive(Debug)]
pub struct TimedSample {
    pub time_us: u64,
    until_us: u64,
    pid_scope: String,
    pub card: CardSample,
}

/// What NVML adds to one process's view of one device.
#[derive(Debug, Clone, Default)]
pub struct NvmlView {
    /// In order of time, and shared by every process on the card.
    samples: Arc<Vec<TimedSample>>,
    /// The process's pid, if NVML has been seen to list it under that pid. Until then no pid that
    /// NVML gives can be told from our own.
    listed_as: Option<(u32, String)>,
    /// What NVML charged the process beyond its ledger, by the process's own time.
    overheads: Vec<(u64, u64)>,
    started_us: u64,
}

impl NvmlView {
    /// The cost of the process's contexts and loaded code, as last measured by `time`, or as first.
    pub fn context_cost(&self, time: u64) -> Option<u64> {
        let after = self.overheads.partition_point(|&(measured, _)| measured <= time);
        self.overheads.get(after.saturating_sub(1)).map(|&(_, bytes)| bytes)
    }

    /// The latest sample by the process's `time`, and the first after it, where they are fresh.
    fn around(&self, time: u64) -> impl Iterator<Item = &TimedSample> {
        let now = self.started_us.saturating_add(time);
        let after = self.samples.partition_point(|sample| sample.time_us <= now);
        let nearest = self.samples[after.saturating_sub(1)..].iter().take(if after == 0 { 1 } else { 2 });
        nearest.filter(move |sample| sample.time_us.abs_diff(now) <= STALE_US)
    }

    /// The processes on the card at about `time` that are surely not this one. `None` without a sample.
    pub fn others(&self, time: u64) -> Option<Vec<&GpuProcess>> {
        let sample = self.around(time).next()?;
        let gpu_processes = sample.card.processes.iter();
        Some(match &self.listed_as {
            Some((pid, scope)) if *scope == sample.pid_scope => {
                gpu_processes.filter(|it| it.pid != *pid).collect()
            }
            // Having been there before this process touched CUDA is proof enough.
            _ => {
                let earlier = self.earlier_pids();
                gpu_processes.filter(|gpu_process| earlier.contains(&gpu_process.pid)).collect()
            }
        })
    }

    fn earlier_pids(&self) -> FxHashSet<u32> {
        let is_earlier = |it: &TimedSample| it.until_us.saturating_add(CALL_MARGIN_US) < self.started_us;
        let earlier = &self.samples[..self.samples.partition_point(is_earlier)];
        earlier.last().into_iter().flat_map(|sample| &sample.card.processes).map(|it| it.pid).collect()
    }

    /// Whether NVML's pids are known to be this machine's own.
    pub fn has_local_pids(&self) -> bool {
        self.listed_as.is_some()
    }
}

/// The stretches of time in which the ledger's share of the card did not change. A sample of NVML's can
/// be compared with the ledger only within one. The last is still going on.
#[derive(Debug, Clone, Default)]
pub struct Plateaus(VecDeque<Plateau>);

#[derive(Debug, Clone, Copy)]
struct Plateau {
    from: u64,
    to: u64,
    explained: u64,
}

impl Plateaus {
    const SHORTEST_US: u64 = 50_000;
    const KEPT: usize = 256;

    pub fn note(&mut self, explained: u64, time: u64) {
        if self.0.back().is_some_and(|last| last.explained == explained) {
            return;
        }
        let has_lasted = |last: &Plateau| time.saturating_sub(last.from) >= Self::SHORTEST_US;
        if let Some(ended) = self.0.pop_back().filter(has_lasted) {
            self.0.push_back(Plateau { to: time, ..ended });
        }
        self.0.drain(..self.0.len().saturating_sub(Self::KEPT));
        self.0.push_back(Plateau { from: time, to: u64::MAX, explained });
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn explained_during(&self, from: u64, to: u64) -> Option<u64> {
        let covers = |it: &&Plateau| {
            it.from.saturating_add(CALL_MARGIN_US) <= from && to.saturating_add(CALL_MARGIN_US) <= it.to
        };
        self.0.iter().find(covers).map(|plateau| plateau.explained)
    }
}

/// The place of a sample that lists a process, and the bytes that it charges that process.
type Listing = (usize, Option<u64>);

/// All of a job's samples, by card.
pub struct Samples {
    by_card: HashMap<String, Arc<Vec<TimedSample>>>,
    /// By card, pid and start time.
    by_process: FxHashMap<(String, u32, u64), Vec<Listing>>,
}

impl Samples {
    pub fn new(samples: Vec<Sample>) -> Self {
        let mut by_card = HashMap::<String, Vec<TimedSample>>::new();
        for Sample { time_us, until_us, pid_scope, cards } in samples {
            for card in cards {
                let samples = by_card.entry(card.uuid.clone()).or_default();
                samples.push(TimedSample { time_us, until_us, pid_scope: pid_scope.clone(), card });
            }
        }
        let mut by_process = FxHashMap::<_, Vec<_>>::default();
        for (uuid, samples) in &mut by_card {
            samples.sort_by_key(|sample| sample.time_us);
            for (place, sample) in samples.iter().enumerate() {
                for gpu_process in &sample.card.processes {
                    let Some(local) = &gpu_process.local else { continue };
                    let key = (uuid.clone(), gpu_process.pid, local.start_ticks);
                    by_process.entry(key).or_default().push((place, gpu_process.bytes));
                }
            }
        }
        Self { by_card: by_card.into_iter().map(|(uuid, all)| (uuid, Arc::new(all))).collect(), by_process }
    }

    pub fn nvml(&self, who: &Identity, card: &Card, plateaus: &Plateaus) -> Option<NvmlView> {
        let samples = self.by_card.get(&card.uuid)?;
        let mut nvml =
            NvmlView { samples: samples.clone(), started_us: who.started_us, ..NvmlView::default() };
        let listings = self.by_process.get(&(card.uuid.clone(), who.pid, who.start_ticks));
        for &(place, charged) in listings.into_iter().flatten() {
            let sample = &samples[place];
            if sample.pid_scope != who.pid_scope {
                continue;
            }
            nvml.listed_as.get_or_insert_with(|| (who.pid, who.pid_scope.clone()));
            let [from, to] =
                [sample.time_us, sample.until_us].map(|time| time.saturating_sub(who.started_us));
            let overhead = || charged?.checked_sub(plateaus.explained_during(from, to)?);
            nvml.overheads.extend(overhead().map(|bytes| (from, bytes)));
        }
        Some(nvml)
    }
}
