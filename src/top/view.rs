//! What the screen shows of a job at one instant.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::model::live::{CardUsage, Follower, Growth, LiveJob};
use crate::model::{Breakdown, Ending, Moment, Names, Process, TimeSeries};
use crate::report::text::moment;
use crate::report::{Label, exit_of, owned, page, rows};

pub struct View {
    pub gpus: Vec<Gpu>,
    pub running: usize,
    /// Those with no recorded exit, that cannot be looked for from here.
    pub unknown: usize,
    pub ended: usize,
    /// What to say if there is no process to show.
    pub waiting: Vec<String>,
}

#[derive(Default)]
pub struct Gpu {
    /// The UUID, or words in its place.
    pub id: String,
    pub name: String,
    /// Only where the job has several.
    pub host: Option<String>,
    /// `None` if no recorded process is on it now.
    pub usage: Option<CardUsage>,
    pub entries: Vec<Entry>,
}

/// A process's place in the job and one of its devices. It never changes.
pub type Key = (usize, Option<u32>);

/// One process on one GPU.
pub struct Entry {
    pub key: Key,
    pub rank: Option<u32>,
    pub pid: u32,
    pub command: String,
    /// Why the figures are not those of the present: how it ended, or what became of the recording.
    pub over: Option<String>,
    pub is_failure: bool,
    /// Whether it is known to be running, and so to hold still what it held at its last event.
    pub is_running: bool,
    pub age: u64,
    pub usage: CardUsage,
    pub lines: Arc<[SourceLine]>,
    pub series: TimeSeries,
    /// `None` while older chunks are being read.
    pub growth: Option<Growth>,
}

pub struct SourceLine {
    pub bytes: u64,
    pub what: String,
    pub label: Label,
}

/// The costly part of an entry, which is kept until its process has news.
struct Holdings {
    as_of: (u64, bool),
    usage: CardUsage,
    lines: Arc<[SourceLine]>,
}

#[derive(Default)]
pub struct Viewer {
    holdings: HashMap<Key, Holdings>,
}

/// What keeps an unidentified card apart from all others, and the UUID.
type Card = (String, String);

impl Viewer {
    pub fn view(&mut self, job: &mut LiveJob) -> View {
        let mut view = View { gpus: Vec::new(), running: 0, unknown: 0, ended: 0, waiting: waiting(job) };
        let mut gpus = HashMap::<Card, (Gpu, u64)>::new();
        let mut hosts = BTreeSet::new();
        for (place, (process, follower)) in job.processes.iter().zip(&mut job.followers).enumerate() {
            if follower.ledger().is_none() {
                continue;
            }
            *match process.ending {
                Ending::Running => &mut view.running,
                Ending::Unknown => &mut view.unknown,
                _ => &mut view.ended,
            } += 1;
            let host = &process.identity.host;
            let ordinals = process.devices.keys().copied().map(Some);
            for ordinal in ordinals.chain(process.devices.is_empty().then_some(None)) {
                let card = ordinal.and_then(|ordinal| process.devices[&ordinal].card.as_ref());
                let id = card.map_or("no known GPU", |card| &card.uuid);
                // Containers on one machine have host names of their own, so only the UUID joins.
                let own_key = if card.is_some() { String::new() } else { format!("{place} {ordinal:?}") };
                let (gpu, last_departure) = gpus.entry((own_key, id.to_owned())).or_insert_with(|| {
                    hosts.insert(host);
                    let name = card.map(|card| card.name.clone()).unwrap_or_default();
                    (Gpu { id: id.into(), name, host: Some(host.clone()), ..Gpu::default() }, 0)
                });
                gpu.entries.push(self.entry((place, ordinal), process, follower));
                if !matches!(process.ending, Ending::Running | Ending::Unknown) {
                    *last_departure = follower.last_seen(process).max(*last_departure);
                }
            }
        }
        let mut in_order = BTreeMap::new();
        for (mut gpu, last_departure) in gpus.into_values() {
            gpu.share_out(last_departure);
            if hosts.len() <= 1 {
                gpu.host = None;
            }
            gpu.entries.sort_by_key(Entry::order);
            in_order.insert(gpu.entries[0].order(), gpu);
        }
        View { gpus: in_order.into_values().collect(), ..view }
    }

    fn entry(&mut self, key: Key, process: &Process, follower: &mut Follower) -> Entry {
        let is_current = follower.is_current(process);
        let as_of = (follower.revision, is_current);
        if self.holdings.get(&key).is_none_or(|known| known.as_of != as_of) {
            let found = key.1.and_then(|ordinal| holdings(process, follower, ordinal));
            let (usage, lines) = found.unwrap_or_default();
            self.holdings.insert(key, Holdings { as_of, usage, lines: lines.into() });
        }
        let over = match process.ending {
            Ending::Running | Ending::Unknown => {
                let stopped = process.stopped.as_ref().map(|reason| format!("stopped recording: {reason}"));
                stopped.or(follower.problem.as_ref().map(|problem| format!("cannot be followed: {problem}")))
            }
            ending => Some(exit_of(ending, process.exception.as_ref()).description),
        };
        let series = key.1.map(|ordinal| follower.series(process, ordinal)).unwrap_or_default();
        Entry {
            key,
            rank: process.rank(),
            pid: process.identity.pid,
            command: page::command(&process.identity.command),
            over,
            is_failure: process.ending.is_failure(),
            is_running: process.ending == Ending::Running,
            age: follower.age(process),
            usage: self.holdings[&key].usage,
            lines: self.holdings[&key].lines.clone(),
            growth: (!follower.has_backlog()).then(|| Growth::of(&series)),
            series,
        }
    }
}

impl Entry {
    fn order(&self) -> (u32, Key) {
        (self.rank.unwrap_or(u32::MAX), self.key)
    }
}

impl Gpu {
    fn share_out(&mut self, last_departure: u64) {
        let mut present: Vec<&mut Entry> = self.entries.iter_mut().filter(|it| it.over.is_none()).collect();
        let card = CardUsage::of_card(&present.iter().map(|it| it.usage).collect::<Vec<_>>(), last_departure);
        present.iter_mut().for_each(|entry| entry.usage = entry.usage.on(&card));
        self.usage = (!present.is_empty()).then_some(card);
    }
}

fn holdings(process: &Process, follower: &Follower, ordinal: u32) -> Option<(CardUsage, Vec<SourceLine>)> {
    let ledger = if follower.is_current(process) { follower.ledger() } else { follower.ledger_at_end() }?;
    let device = &process.devices[&ordinal];
    let now = Moment { reading: device.reading, ..Moment::default() };
    let breakdown = Breakdown::of(ledger, ordinal, device, &now, None);
    let rows = rows::moment(&breakdown, &now, &Names::new(process)).rows;
    let lines = owned(&rows).map(|(row, owner)| {
        let label = Label::of(owner.site.as_ref(), &process.identity.directory);
        SourceLine { bytes: row.bytes, what: moment::what(row, owner), label }
    });
    Some((CardUsage::of(&breakdown, device, process.identity.started_us), lines.collect()))
}

fn waiting(job: &LiveJob) -> Vec<String> {
    let runs = job.runs.iter().map(|run| {
        let state = run.status.map_or("was started".into(), |it| exit_of(it.into(), None).description);
        format!("`{}` {state}.", page::command(&run.command))
    });
    let unreadable = job.followers.iter().filter_map(|it| Some(format!("{}.", it.problem.as_ref()?)));
    let folder = job.problem.iter().flat_map(|problem| problem.lines().map(str::to_owned));
    folder.chain(runs).chain(unreadable).collect()
}
