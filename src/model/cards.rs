//! Joins NVML's samples to the traced processes, by physical GPU and by time.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Process;
use crate::trace::{CardSample, GpuProcess, Sample};

/// A call is recorded when it returns, which may be this long after the driver did its work.
const CALL_MARGIN_US: u64 = 30_000;
/// An older sample says nothing about now. The sampler writes one at least every second.
const STALE_US: u64 = 3_000_000;

/// One card's part of a sample.
#[derive(Debug)]
pub struct Sighting {
    pub time_us: u64,
    until_us: u64,
    pid_scope: String,
    pub card: CardSample,
}

/// What NVML adds to one process's view of one device.
#[derive(Debug, Clone, Default)]
pub struct Outlook {
    /// In order of time, and shared by every process on the card.
    sightings: Arc<Vec<Sighting>>,
    /// The process's pid, if NVML has been seen to list it under that pid. Until then no pid that
    /// NVML gives can be told from our own.
    listed_as: Option<(u32, String)>,
    /// What NVML charged the process beyond its ledger, by the process's own time.
    overheads: Vec<(u64, u64)>,
    started_us: u64,
}

impl Outlook {
    /// The cost of the process's contexts and loaded code, as last measured by `time`, or as first.
    pub fn context_cost(&self, time: u64) -> Option<u64> {
        let after = self.overheads.partition_point(|&(measured, _)| measured <= time);
        self.overheads.get(after.saturating_sub(1)).map(|&(_, bytes)| bytes)
    }

    /// The latest sample by the process's `time`, and the first after it, where they are fresh.
    fn around(&self, time: u64) -> impl Iterator<Item = &Sighting> {
        let now = self.started_us.saturating_add(time);
        let after = self.sightings.partition_point(|sighting| sighting.time_us <= now);
        let nearest = self.sightings[after.saturating_sub(1)..].iter().take(if after == 0 { 1 } else { 2 });
        nearest.filter(move |sighting| sighting.time_us.abs_diff(now) <= STALE_US)
    }

    /// The processes on the card at about `time` that are surely not this one. `None` without a sample.
    pub fn others(&self, time: u64) -> Option<Vec<&GpuProcess>> {
        let sighting = self.around(time).next()?;
        let tenants = sighting.card.processes.iter();
        Some(match &self.listed_as {
            Some((pid, scope)) if *scope == sighting.pid_scope => {
                tenants.filter(|it| it.pid != *pid).collect()
            }
            // Having been there before this process touched CUDA is proof enough.
            _ => {
                let earlier = self.earlier_pids();
                tenants.filter(|tenant| earlier.contains(&tenant.pid)).collect()
            }
        })
    }

    fn earlier_pids(&self) -> FxHashSet<u32> {
        let before = self
            .sightings
            .partition_point(|sighting| sighting.until_us.saturating_add(CALL_MARGIN_US) < self.started_us);
        let tenants =
            self.sightings[..before].last().into_iter().flat_map(|sighting| &sighting.card.processes);
        tenants.map(|tenant| tenant.pid).collect()
    }

    /// Whether NVML's pids are known to be this machine's own.
    pub fn has_local_pids(&self) -> bool {
        self.listed_as.is_some()
    }
}

pub fn join_samples(processes: &mut [Process], samples: Vec<Sample>) {
    let mut by_card = HashMap::<String, Vec<Sighting>>::new();
    for Sample { time_us, until_us, pid_scope, cards } in samples {
        for card in cards {
            by_card.entry(card.uuid.clone()).or_default().push(Sighting {
                time_us,
                until_us,
                pid_scope: pid_scope.clone(),
                card,
            });
        }
    }
    by_card.values_mut().for_each(|sightings| sightings.sort_by_key(|sighting| sighting.time_us));
    let by_card: HashMap<String, Arc<Vec<Sighting>>> =
        by_card.into_iter().map(|(uuid, all)| (uuid, Arc::new(all))).collect();

    // Each sighting of each process, by its card, pid and start time, with what it was charged.
    let mut by_process = FxHashMap::<(&str, u32, u64), Vec<(&Sighting, Option<u64>)>>::default();
    for (uuid, sightings) in &by_card {
        for sighting in sightings.iter() {
            for tenant in &sighting.card.processes {
                if let Some(local) = &tenant.local {
                    let own = by_process.entry((uuid, tenant.pid, local.start_ticks)).or_default();
                    own.push((sighting, tenant.bytes));
                }
            }
        }
    }

    for process in processes {
        let who = &process.identity;
        for device in process.devices.values_mut() {
            let Some((uuid, sightings)) =
                device.card.as_ref().and_then(|card| by_card.get_key_value(&card.uuid))
            else {
                continue;
            };
            let mut outlook =
                Outlook { sightings: sightings.clone(), started_us: who.started_us, ..Outlook::default() };
            let own = by_process.get(&(uuid.as_str(), who.pid, who.start_ticks)).into_iter().flatten();
            for &(sighting, charged) in own.filter(|(sighting, _)| sighting.pid_scope == who.pid_scope) {
                outlook.listed_as.get_or_insert_with(|| (who.pid, who.pid_scope.clone()));
                let (from, to) = (
                    sighting.time_us.saturating_sub(who.started_us),
                    sighting.until_us.saturating_sub(who.started_us),
                );
                let lull = device.lulls.iter().find(|lull| {
                    lull.from.saturating_add(CALL_MARGIN_US) <= from
                        && to.saturating_add(CALL_MARGIN_US) <= lull.to
                });
                outlook.overheads.extend(
                    charged
                        .zip(lull)
                        .and_then(|(bytes, lull)| Some((from, bytes.checked_sub(lull.explained)?))),
                );
            }
            device.outlook = outlook;
        }
    }
}
