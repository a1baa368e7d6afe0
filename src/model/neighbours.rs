//! Who else was on a card at some moment: the traced processes, and those that only NVML saw.

use std::collections::HashMap;

use serde::Serialize;
use vramwhy_format::Kind;

use super::{Cache, Ending, Job, Names, Process, Site};
use crate::frameworks::{Activity, Task};
use crate::launch::Tenant;
use crate::trace::{Lookup, Origin};
use crate::units::seconds;

/// A process keeps its memory for a moment after its exit is recorded.
const TEARDOWN_US: u64 = 200_000;
const LINES_KEPT: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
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
    Unknown,
}

#[derive(Debug, Clone, Serialize)]
pub struct Neighbour {
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    pub command: Option<String>,
    pub relation: Relation,
    pub age_seconds: Option<f64>,
    /// For a traced process, what it has from the driver. Otherwise NVML's figure, if it has one.
    pub bytes: Option<u64>,
    /// The part of that which is idle in PyTorch's cache. Only a traced process has it.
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

/// The traced processes on each card, by UUID: their indices in the job, and their own ordinals for it.
pub struct Tenancy(HashMap<String, Vec<(usize, u32)>>);

impl Tenancy {
    pub fn of(job: &Job) -> Self {
        let mut cards = HashMap::<String, Vec<_>>::new();
        for (index, process) in job.processes.iter().enumerate() {
            for (&ordinal, card) in
                process.devices.iter().filter_map(|(ordinal, device)| Some((ordinal, device.card.as_ref()?)))
            {
                cards.entry(card.uuid.clone()).or_default().push((index, ordinal));
            }
        }
        Self(cards)
    }

    fn sharing(&self, process: &Process, ordinal: u32) -> &[(usize, u32)] {
        let card = process.devices.get(&ordinal).and_then(|device| device.card.as_ref());
        card.and_then(|card| self.0.get(&card.uuid)).map_or(&[], Vec::as_slice)
    }

    /// The GPU that a rank works on, if it is not `ordinal`, and `ordinal` is another rank's.
    pub fn meant_device(&self, job: &Job, index: usize, ordinal: u32) -> Option<u32> {
        let process = &job.processes[index];
        let is_owner = |&(other, theirs): &(usize, u32)| {
            let other = &job.processes[other];
            other.place.attempt == process.place.attempt
                && other.rank().is_some()
                && other.rank() != process.rank()
                && other.own_device() == Some(theirs)
        };
        process.own_device().filter(|&own| {
            own != ordinal && process.rank().is_some() && self.sharing(process, ordinal).iter().any(is_owner)
        })
    }
}

impl Process {
    /// The GPU that this rank is meant to work on: the one that its local rank names where it can
    /// see that many, or else the one that it used most.
    fn own_device(&self) -> Option<u32> {
        let visible: u32 = self
            .facts
            .get(vramwhy_format::fact::DEVICE_COUNT)
            .and_then(|count| count.parse().ok())
            .unwrap_or(0);
        let busiest = self
            .devices
            .iter()
            .max_by_key(|(_, it)| (it.tensor_allocations, it.driver_allocations))
            .map(|(&ordinal, _)| ordinal);
        // A rank that has several GPUs to itself numbers them by a scheme of its own.
        let by_rank = self.place.local_rank.filter(|&local| {
            local < visible && (busiest == Some(0) || self.devices.len() == 1 && busiest == Some(local))
        });
        by_rank.or(busiest)
    }
}

impl Job {
    /// What process `index` had on its device `ordinal` at `time_us` of Unix time.
    pub fn presence(
        &mut self,
        tenancy: &Tenancy,
        (index, ordinal): (usize, u32),
        time_us: u64,
        lookup: &mut Lookup,
    ) -> Option<Neighbour> {
        let meant_device = tenancy.meant_device(self, index, ordinal);
        let process = &mut self.processes[index];
        let time = time_us.checked_sub(process.identity.started_us)?;
        let (ledger, last_event) = process.ledger_at_time(time)?;
        let cache = Cache::rebuild(&ledger, ordinal);
        let here = ledger
            .allocations
            .values()
            .filter(|it| it.device == Some(ordinal) && (it.kind.is_on_card() || it.kind == Kind::Context));
        let mut origins = HashMap::<&Origin, u64>::new();
        here.for_each(|allocation| *origins.entry(&allocation.origin).or_default() += allocation.size);
        if origins.is_empty() {
            return None;
        }
        let largest = origins.iter().max_by_key(|(_, bytes)| **bytes).map(|(origin, _)| origin.python);
        let is_loaded =
            largest.is_some_and(|stack| Activity::of(&process.stacks, stack).is_in(Task::LoadFile));
        let names = Names::new(process, lookup);
        let mut lines = HashMap::<Site, u64>::new();
        for (site, bytes) in
            origins.into_iter().filter_map(|(origin, bytes)| Some((names.site(origin)?, bytes)))
        {
            *lines.entry(site).or_default() += bytes;
        }
        let mut lines: Vec<_> =
            lines.into_iter().map(|(site, bytes)| (std::cmp::Reverse(bytes), site)).collect();
        lines.sort();
        let most = lines.first().map_or(0, |(bytes, _)| bytes.0);
        Some(Neighbour {
            pid: Some(process.identity.pid),
            rank: process.rank(),
            command: Some(process.identity.command.join(" ")),
            relation: Relation::SameJob,
            age_seconds: Some(seconds(time)),
            bytes: Some(ledger.usage(ordinal).map_or(0, |usage| usage.explained())),
            cached_bytes: Some(cache.idle()),
            idle_seconds: Some(seconds(time.saturating_sub(last_event))),
            meant_device,
            is_loaded,
            sites: lines
                .into_iter()
                .take(LINES_KEPT)
                .filter(|(bytes, _)| bytes.0 >= most / 8)
                .map(|(_, site)| site)
                .collect(),
        })
    }

    /// The others on the card when process `index` last ran out of memory, the largest first. The
    /// process is itself among them if it had strayed there.
    pub fn neighbours_at_failure(
        &mut self,
        tenancy: &Tenancy,
        index: usize,
        lookup: &mut Lookup,
    ) -> Option<Vec<Neighbour>> {
        let victim = &self.processes[index];
        let failed = victim.failures.last_out_of_memory()?;
        let (ordinal, who) = (failed.failure.device?, victim.identity.clone());
        let time_us = who.started_us.saturating_add(failed.failure.time);
        let outlook = &victim.devices.get(&ordinal)?.outlook;
        let (tenants, has_local_pids) = (
            outlook.others(failed.failure.time).map(|all| all.into_iter().cloned().collect::<Vec<_>>()),
            outlook.has_local_pids(),
        );
        let (run, mut unclaimed) =
            (victim.run().to_owned(), failed.moment.reading.map_or(u64::MAX, |reading| reading.outside));
        let mut sharing = tenancy.sharing(victim, ordinal).to_vec();
        // Those that are known to have been alive come first, and the rest must fit what is left.
        let last_seen = |process: &Process| process.identity.started_us.saturating_add(process.duration);
        sharing.sort_by_key(|&(other, _)| std::cmp::Reverse(last_seen(&self.processes[other])));

        let mut found = Vec::new();
        for (other, theirs) in sharing {
            let process = &self.processes[other];
            let (pid, parent) = (process.identity.pid, process.identity.parent_pid);
            let is_local = process.identity.pid_scope == who.pid_scope;
            let is_sure = last_seen(process) >= time_us;
            let is_listed = tenants
                .as_ref()
                .filter(|_| has_local_pids && is_local)
                .map(|all| all.iter().any(|it| it.pid == pid));
            let has_gone = (process.recorded_exit || process.ending == Ending::Replaced)
                && last_seen(process).saturating_add(TEARDOWN_US) < time_us;
            // A sample can be a little old, and so miss a process that has only just arrived.
            let is_absent =
                is_listed == Some(false) && last_seen(process).saturating_add(TEARDOWN_US) < time_us;
            if has_gone || is_absent {
                continue;
            }
            let Some(mut neighbour) = self.presence(tenancy, (other, theirs), time_us, lookup) else {
                continue;
            };
            if other == index {
                found.extend(
                    neighbour.meant_device.map(|_| Neighbour { relation: Relation::Itself, ..neighbour }),
                );
            } else if is_sure || neighbour.bytes <= Some(unclaimed) {
                unclaimed = unclaimed.saturating_sub(neighbour.bytes.unwrap_or(0));
                neighbour.relation = match is_local {
                    true if pid == who.parent_pid => Relation::Parent,
                    true if parent == who.pid => Relation::Child,
                    _ => Relation::SameJob,
                };
                found.push(neighbour);
            }
        }

        let began_us =
            self.runs.iter().find(|each| each.id == run).map_or(who.started_us, |each| each.started_us);
        // Under foreign pids, a traced process cannot be told from an untraced one that came before us.
        let may_be_traced = !has_local_pids && !found.is_empty();
        let is_traced = |tenant: &Tenant| {
            found.iter().any(|it: &Neighbour| it.pid == Some(tenant.pid))
                || (may_be_traced && tenant.local.is_none())
        };
        let untraced: Vec<Tenant> =
            tenants.into_iter().flatten().filter(|tenant| !is_traced(tenant)).collect();
        found.extend(untraced.into_iter().map(|tenant| {
            let local = tenant.local.filter(|local| has_local_pids || local.is_same_user);
            let relation = match &local {
                None => Relation::Unknown,
                Some(local) if !local.is_same_user => Relation::OtherUser,
                Some(local) if local.run.as_ref() == Some(&run) => Relation::SameJob,
                Some(local) if local.started_us < began_us => Relation::Earlier,
                Some(_) => Relation::Unrelated,
            };
            Neighbour {
                pid: local.is_some().then_some(tenant.pid),
                rank: None,
                age_seconds: local.as_ref().map(|local| seconds(time_us.saturating_sub(local.started_us))),
                command: local.map(|local| local.command),
                relation,
                bytes: tenant.bytes,
                cached_bytes: None,
                idle_seconds: None,
                meant_device: None,
                is_loaded: false,
                sites: Vec::new(),
            }
        }));
        found.sort_by_key(|neighbour| std::cmp::Reverse(neighbour.bytes));
        Some(found)
    }
}
