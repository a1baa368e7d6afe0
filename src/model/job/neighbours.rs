//! Who else was on a card at some moment: the traced processes, and those that only NVML saw.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::OnceLock;

use rustc_hash::FxHashSet;
use serde::Serialize;
use vramwhy_format::fact;

use super::Job;
use super::footprint::Footprints;
use crate::model::{Ending, Process, Site};
use crate::trace::{GpuProcess, command_name};
use crate::units::seconds;

/// A process keeps its memory for a moment after its exit is recorded.
const TEARDOWN_US: u64 = 200_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Relation {
    /// The process that the finding is about.
    Itself,
    Parent,
    Child,
    /// Started by the same `vramwhy run`, or recorded in the same folder.
    SameJob,
    /// It was running before the job began.
    Earlier,
    Unrelated,
    OtherUser,
    /// NVML names it by a pid that means nothing here.
    #[default]
    Unknown,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Neighbour {
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    pub command: Option<String>,
    pub relation: Relation,
    pub age_seconds: Option<f64>,
    /// For a traced process, what it has from the driver. Otherwise NVML's figure, if it has one.
    pub bytes: Option<u64>,
    /// The part of that which is idle in a pool. Only a traced process has it.
    pub cached_bytes: Option<u64>,
    pub idle_seconds: Option<f64>,
    /// For a rank that has strayed onto this card: the GPU, by its own numbering, that it works on.
    pub meant_device: Option<u32>,
    /// The lines that took the most here, or else the one that made its context.
    pub sites: Vec<Site>,
    /// Whether the most of it was read from a checkpoint.
    #[serde(skip)]
    pub is_loaded: bool,
}

/// The traced processes on each card, by UUID.
pub struct SharedCards<'a> {
    job: &'a Job,
    cards: HashMap<String, SharedCard>,
}

#[derive(Default)]
struct SharedCard {
    /// The one that was seen last comes first.
    occupants: Vec<Occupant>,
    /// When each of them last ran out of memory here, in order, in microseconds of Unix time.
    failure_times: Vec<u64>,
}

struct Occupant {
    /// In the job.
    index: usize,
    /// Its own number for the card.
    ordinal: u32,
    /// Read once for all of the card's failures, so that many failures cost no more than one.
    at_failures: OnceLock<OccupantDetails>,
}

/// What is needed to describe a process as a neighbour.
struct OccupantDetails {
    command: String,
    meant_device: Option<u32>,
    footprints: Footprints,
}

impl<'a> SharedCards<'a> {
    pub fn of(job: &'a Job) -> Self {
        let mut cards = HashMap::<String, SharedCard>::new();
        for (index, process) in job.processes.iter().enumerate() {
            for (&ordinal, device) in &process.devices {
                let Some(card) = &device.card else { continue };
                let shared = cards.entry(card.uuid.clone()).or_default();
                shared.occupants.push(Occupant { index, ordinal, at_failures: OnceLock::new() });
                if let Some(failed) = process.failures.last_out_of_memory()
                    && failed.failure.device == Some(ordinal)
                {
                    shared.failure_times.push(process.unix_time(failed.failure.time));
                }
            }
        }
        for card in cards.values_mut() {
            card.occupants.sort_by_key(|occupant| Reverse(job.processes[occupant.index].last_event_us()));
            card.failure_times.sort_unstable();
        }
        Self { job, cards }
    }

    fn card(&self, process: &Process, ordinal: u32) -> Option<&SharedCard> {
        self.cards.get(&process.devices.get(&ordinal)?.card.as_ref()?.uuid)
    }

    /// The GPU that a rank works on, if it is not `ordinal`, and `ordinal` is another rank's.
    pub fn meant_device(&self, index: usize, ordinal: u32) -> Option<u32> {
        let process = &self.job.processes[index];
        let is_owner = |occupant: &Occupant| {
            let other = &self.job.processes[occupant.index];
            other.place.attempt == process.place.attempt
                && other.rank().is_some()
                && other.rank() != process.rank()
                && own_device(other) == Some(occupant.ordinal)
        };
        let card = self.card(process, ordinal)?;
        let own = own_device(process)?;
        let has_strayed = own != ordinal && process.rank().is_some() && card.occupants.iter().any(is_owner);
        has_strayed.then_some(own)
    }

    /// What process `index` had on its device `ordinal` at `time_us` of Unix time.
    pub fn footprint(&self, (index, ordinal): (usize, u32), time_us: u64) -> Option<Neighbour> {
        self.details((index, ordinal), &[time_us]).describe(&self.job.processes[index], time_us)
    }

    /// It can describe the process at `times_us`, which are in order.
    fn details(&self, (index, ordinal): (usize, u32), times_us: &[u64]) -> OccupantDetails {
        let meant_device = self.meant_device(index, ordinal);
        let process = &self.job.processes[index];
        let is_wanted = |from: u64, until: u64| {
            let next = times_us.partition_point(|&time_us| time_us < process.unix_time(from));
            times_us.get(next).is_some_and(|&time_us| time_us < process.unix_time(until))
        };
        let footprints = Footprints::read(process, ordinal, is_wanted);
        OccupantDetails { command: process.identity.command.join(" "), meant_device, footprints }
    }

    /// The others on the card when process `index` last ran out of memory, the largest first. The
    /// process is itself among them if it had strayed there.
    pub fn neighbours_at_failure(&self, index: usize) -> Option<Vec<Neighbour>> {
        let victim = &self.job.processes[index];
        let failed = victim.failures.last_out_of_memory()?;
        let ordinal = failed.failure.device?;
        let nvml = &victim.devices.get(&ordinal)?.nvml;
        let gpu_processes = nvml.others(failed.failure.time);
        let has_local_pids = nvml.has_local_pids();
        let pids = gpu_processes.as_ref().map(|all| all.iter().map(|it| it.pid).collect());
        let failure = Refusal {
            index,
            time_us: victim.unix_time(failed.failure.time),
            outside: failed.moment.reading.map_or(u64::MAX, |reading| reading.outside),
            listed: if has_local_pids { pids } else { None },
        };
        let card = self.card(victim, ordinal);
        let mut found = card.map_or(Vec::new(), |card| self.traced_neighbours(card, &failure));

        // Under foreign pids, a traced process cannot be told from an untraced one that came before us.
        let may_be_traced = !has_local_pids && !found.is_empty();
        let traced_pids: FxHashSet<u32> = found.iter().filter_map(|neighbour| neighbour.pid).collect();
        for gpu_process in gpu_processes.into_iter().flatten() {
            if !(traced_pids.contains(&gpu_process.pid) || (may_be_traced && gpu_process.local.is_none())) {
                found.push(self.untraced_neighbour(gpu_process, &failure));
            }
        }
        found.sort_by_key(|neighbour| Reverse(neighbour.bytes));
        Some(found)
    }

    fn traced_neighbours(&self, card: &SharedCard, failure: &Refusal) -> Vec<Neighbour> {
        let who = &self.job.processes[failure.index].identity;
        let time_us = failure.time_us;
        let mut unclaimed = failure.outside;
        let mut found = Vec::new();
        // Those that are known to have been alive come first, and the rest must fit what is left.
        for occupant in &card.occupants {
            let process = &self.job.processes[occupant.index];
            let pid = process.identity.pid;
            let is_local = process.identity.pid_scope == who.pid_scope;
            let is_sure = process.last_event_us() >= time_us;
            let has_ended = process.exit_status.is_some() || process.ending == Ending::Replaced;
            let is_unlisted = is_local && failure.listed.as_ref().is_some_and(|pids| !pids.contains(&pid));
            // A sample can be a little old, and so miss a process that has only just arrived.
            let is_silent = process.last_event_us().saturating_add(TEARDOWN_US) < time_us;
            let is_itself = occupant.index == failure.index;
            if process.identity.started_us > time_us
                || (is_silent && (has_ended || is_unlisted))
                || (is_itself && self.meant_device(occupant.index, occupant.ordinal).is_none())
            {
                continue;
            }
            let read = || self.details((occupant.index, occupant.ordinal), &card.failure_times);
            let details = occupant.at_failures.get_or_init(read);
            let Some(mut neighbour) = details.describe(process, time_us) else { continue };
            if is_itself {
                found.push(Neighbour { relation: Relation::Itself, ..neighbour });
            } else if is_sure || neighbour.bytes <= Some(unclaimed) {
                unclaimed = unclaimed.saturating_sub(neighbour.bytes.unwrap_or(0));
                neighbour.relation = if is_local && pid == who.parent_pid {
                    Relation::Parent
                } else if is_local && process.identity.parent_pid == who.pid {
                    Relation::Child
                } else {
                    Relation::SameJob
                };
                found.push(neighbour);
            }
        }
        found
    }

    fn untraced_neighbour(&self, gpu_process: &GpuProcess, failure: &Refusal) -> Neighbour {
        let victim = &self.job.processes[failure.index];
        let run = self.job.runs.iter().find(|run| run.id == victim.run());
        let began_us = run.map_or(victim.identity.started_us, |run| run.started_us);
        let local = gpu_process.local.as_ref().filter(|local| failure.listed.is_some() || local.is_same_user);
        let relation = match local {
            None => Relation::Unknown,
            Some(local) if !local.is_same_user => Relation::OtherUser,
            Some(local) if local.run.as_deref() == Some(victim.run()) => Relation::SameJob,
            Some(local) if local.started_us < began_us => Relation::Earlier,
            Some(_) => Relation::Unrelated,
        };
        Neighbour {
            pid: local.is_some().then_some(gpu_process.pid),
            age_seconds: local.map(|local| seconds(failure.time_us.saturating_sub(local.started_us))),
            // An older recording has the whole command line.
            command: local.map(|local| command_name(&local.command)),
            relation,
            bytes: gpu_process.bytes,
            ..Neighbour::default()
        }
    }
}

/// The GPU that a rank is meant to work on: the one that its local rank names where it can see that
/// many, or else the one that it used most.
fn own_device(process: &Process) -> Option<u32> {
    let visible = process.number(fact::DEVICE_COUNT).unwrap_or(0);
    let busiest =
        process.devices.iter().max_by_key(|(_, it)| (it.tensor_allocations(), it.driver_allocations));
    let busiest = busiest.map(|(&ordinal, _)| ordinal);
    // A rank that has several GPUs to itself numbers them by a scheme of its own.
    let by_rank = process.place.local_rank.filter(|&local| {
        local < visible && (busiest == Some(0) || process.devices.len() == 1 && busiest == Some(local))
    });
    by_rank.or(busiest)
}

impl OccupantDetails {
    /// `None` if it had nothing on the card at `time_us` of Unix time.
    fn describe(&self, process: &Process, time_us: u64) -> Option<Neighbour> {
        let time = time_us.checked_sub(process.identity.started_us)?;
        let (footprint, lines) = self.footprints.at(time)?;
        Some(Neighbour {
            pid: Some(process.identity.pid),
            rank: process.rank(),
            command: Some(self.command.clone()),
            relation: Relation::SameJob,
            age_seconds: Some(seconds(time)),
            bytes: Some(footprint.bytes),
            cached_bytes: Some(footprint.cached_bytes),
            idle_seconds: Some(seconds(time - footprint.last_event)),
            meant_device: self.meant_device,
            is_loaded: lines.is_loaded,
            sites: lines.sites.clone(),
        })
    }
}

/// The out-of-memory error whose neighbours are wanted.
struct Refusal {
    /// Of the process that had it.
    index: usize,
    time_us: u64,
    /// How much of the card its own ledger did not explain.
    outside: u64,
    /// The pids that NVML listed then, where those are this machine's.
    listed: Option<FxHashSet<u32>>,
}
