//! What one process had on one card at chosen times, from one reading of the chunks that hold them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use vramwhy_format::Kind;

use crate::frameworks::{Activity, Task};
use crate::model::{Change, Ledger, Names, Process, Site};
use crate::trace::Origin;

const LINES_KEPT: usize = 3;

/// The lines that took the most, or else the one that made the context.
pub struct TopLines {
    pub sites: Vec<Site>,
    /// Whether the most of it was read from a checkpoint.
    pub is_loaded: bool,
}

#[derive(Clone, Copy)]
pub struct Footprint {
    /// It holds from the last event until just before this time.
    until: u64,
    pub last_event: u64,
    pub bytes: u64,
    /// The part of `bytes` that is idle in PyTorch's cache.
    pub cached_bytes: u64,
    /// An index into the lines of its [`Footprints`].
    lines: usize,
}

pub struct Footprints {
    /// In order of time.
    known: Vec<Footprint>,
    lines: Vec<TopLines>,
}

impl Footprints {
    /// `is_wanted` says whether any time from its first argument until just before its second will
    /// be asked about. All times are the process's own.
    pub fn read(process: &Process, ordinal: u32, is_wanted: impl Fn(u64, u64) -> bool) -> Self {
        let mut reader = Reader { ordinal, ..Reader::default() };
        for (place, &(index, began)) in process.chunk_times.iter().enumerate() {
            let ended = process.chunk_times.get(place + 1).map_or(u64::MAX, |&(_, next)| next);
            if !is_wanted(began, ended) {
                continue;
            }
            let Some(mut chunk) = process.open_chunk(index) else { continue };
            chunk.begin_events(&process.stacks);
            let known_before = reader.known.len();
            reader.has_changed = true;
            while let Some(time) = chunk.next_time(&process.stacks) {
                if time > chunk.time && is_wanted(chunk.time, time) {
                    reader.note(&chunk.ledger, chunk.time, time);
                }
                let Some(change) = chunk.next(&process.stacks) else { break };
                reader.has_changed |= matches!(change, Change::Alloc { .. } | Change::Free { .. });
            }
            if chunk.is_complete() {
                reader.note(&chunk.ledger, chunk.time, ended);
            } else {
                reader.known.truncate(known_before);
            }
        }
        let mut sites = HashMap::new();
        let lines = reader.origins.iter().map(|origins| top_lines(origins, process, &mut sites));
        Self { lines: lines.collect(), known: reader.known }
    }

    /// `None` if it had nothing on the card then, or those events are gone.
    pub fn at(&self, time: u64) -> Option<(&Footprint, &TopLines)> {
        let place = self.known.partition_point(|footprint| footprint.until <= time);
        let footprint = self.known.get(place).filter(|footprint| footprint.last_event <= time)?;
        Some((footprint, &self.lines[footprint.lines]))
    }
}

#[derive(Default)]
struct Reader {
    ordinal: u32,
    known: Vec<Footprint>,
    /// The bytes that each origin had, for every state of the driver's allocations that was noted.
    origins: Vec<Vec<(Origin, u64)>>,
    has_changed: bool,
}

impl Reader {
    fn note(&mut self, ledger: &Ledger, last_event: u64, until: u64) {
        if std::mem::take(&mut self.has_changed) {
            let mut origins = HashMap::<&Origin, u64>::new();
            for allocation in ledger.allocations.values() {
                let is_counted = allocation.kind.is_on_card() || allocation.kind == Kind::Context;
                if is_counted && allocation.device == Some(self.ordinal) {
                    *origins.entry(&allocation.origin).or_default() += allocation.size;
                }
            }
            self.origins.push(origins.into_iter().map(|(origin, bytes)| (origin.clone(), bytes)).collect());
        }
        if self.origins.last().is_none_or(Vec::is_empty) {
            return;
        }
        let usage = ledger.usage(self.ordinal);
        self.known.push(Footprint {
            until,
            last_event,
            bytes: usage.explained(),
            cached_bytes: usage.segments.saturating_sub(usage.tensors),
            lines: self.origins.len() - 1,
        });
    }
}

/// `sites` keeps each origin's line, which is slow to find.
fn top_lines<'a>(
    origins: &'a [(Origin, u64)],
    process: &Process,
    sites: &mut HashMap<&'a Origin, Option<Arc<Site>>>,
) -> TopLines {
    let names = Names::new(process);
    let mut by_line = HashMap::<Arc<Site>, u64>::new();
    for (origin, bytes) in origins {
        if let Some(site) = sites.entry(origin).or_insert_with(|| names.site(origin).map(Arc::new)) {
            *by_line.entry(site.clone()).or_default() += bytes;
        }
    }
    let mut lines: Vec<_> = by_line.into_iter().map(|(site, bytes)| (Reverse(bytes), site)).collect();
    lines.sort();
    let most = lines.first().map_or(0, |(bytes, _)| bytes.0);
    let kept = lines.iter().take(LINES_KEPT).filter(|(bytes, _)| bytes.0 >= most / 8);
    let largest = origins.iter().max_by_key(|(_, bytes)| *bytes);
    TopLines {
        sites: kept.map(|(_, site)| Site::clone(site)).collect(),
        is_loaded: largest
            .is_some_and(|(origin, _)| Activity::of(&process.stacks, origin.python).is_in(Task::LoadFile)),
    }
}
