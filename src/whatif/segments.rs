//! PyTorch's segments on one GPU, as the recording has them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use vramwhy_format::{Kind, PoolOwner};

use crate::allocator::{BlockPool, Settings, round_size, segment_size};
use crate::model::Ledger;
use crate::trace::{Allocation, Segment, Tensor};

/// A segment, or a page of one.
#[derive(Clone, Copy)]
struct RecordedSegment {
    size: u64,
    stream: usize,
    is_captured: bool,
}

/// Memory that the cache gave back in one go.
pub struct Released {
    reserved_before: u64,
    /// The pool and size of each stretch, and where the last one ended.
    stretches: Vec<(BlockPool, u64)>,
    end: u64,
}

impl Released {
    /// At its limit PyTorch makes room with no call to the driver, which looks like `empty_cache()`.
    pub fn made_room_for(&self, (pool, size): (BlockPool, u64), limit: u64, settings: Settings) -> bool {
        let would_have_served =
            |&(of, free): &(BlockPool, u64)| of == pool && free >= size && settings.allows(size, free);
        self.reserved_before + segment_size(size) > limit && !self.stretches.iter().any(would_have_served)
    }
}

#[derive(Default)]
pub struct Segments {
    device: u32,
    by_address: BTreeMap<u64, RecordedSegment>,
    streams: FxHashMap<Option<u64>, usize>,
    /// Outside the private pools of CUDA graphs, and in them.
    pub reserved: u64,
    pub graph_pools: u64,
    /// What has been given back, and the address of the latest segment, until someone takes them.
    pub released: Option<Released>,
    pub newest: Option<u64>,
    lowest_and_highest: Option<(u64, u64)>,
    /// How many more segments lay above all earlier ones than below them all.
    pub rise: i64,
}

impl Segments {
    pub fn new(device: u32) -> Self {
        Self { device, ..Self::default() }
    }

    pub fn total(&self) -> u64 {
        self.reserved + self.graph_pools
    }

    /// Streams are numbered as they are first seen.
    pub fn stream(&mut self, handle: Option<u64>) -> usize {
        let next = self.streams.len();
        *self.streams.entry(handle).or_insert(next)
    }

    /// What was asked for: a tensor's stream is that of the segment that it landed in.
    /// `None` in a graph's private pool, which is not replayed.
    #[inline]
    pub fn request_of(&self, tensor: &Tensor) -> Option<(BlockPool, u64)> {
        let size = round_size(tensor.requested.unwrap_or(tensor.size));
        if self.streams.len() <= 1 && self.graph_pools == 0 {
            return Some((BlockPool::serving(0, size), size));
        }
        match self.by_address.range(..=tensor.address).next_back() {
            Some((_, recorded)) if recorded.is_captured => None,
            below => Some((BlockPool::serving(below.map_or(0, |(_, recorded)| recorded.stream), size), size)),
        }
    }

    /// Returns the memory behind the segment, if it is new and on this GPU.
    pub fn claim<'a>(&mut self, claim: &Segment, ledger: &'a Ledger) -> Option<&'a Allocation> {
        let segment = ledger.allocations.get(&claim.id)?;
        if !self.is_modelled(claim, segment, ledger) || self.by_address.contains_key(&segment.address) {
            return None;
        }
        let recorded = RecordedSegment {
            size: segment.size,
            stream: self.stream(claim.stream),
            is_captured: claim.captured,
        };
        self.by_address.insert(segment.address, recorded);
        if claim.captured {
            self.graph_pools += segment.size;
        } else {
            self.reserved += segment.size;
            let address = if segment.kind == Kind::Mapping { segment.range } else { segment.address };
            let (lowest, highest) = self.lowest_and_highest.unwrap_or((address, address));
            self.rise += i64::from(address > highest) - i64::from(address < lowest);
            self.newest = Some(address);
            self.lowest_and_highest = Some((lowest.min(address), highest.max(address)));
        }
        ledger.backing(segment)
    }

    pub fn release(&mut self, claim: &Segment, segment: &Allocation, ledger: &Ledger) {
        if !self.is_modelled(claim, segment, ledger) {
            return;
        }
        let Some(recorded) = self.by_address.remove(&segment.address) else { return };
        let reserved_before = self.total();
        let released =
            self.released.get_or_insert(Released { reserved_before, stretches: Vec::new(), end: 0 });
        match released.stretches.last_mut() {
            Some((_, size)) if segment.kind == Kind::Mapping && released.end == segment.address => {
                *size += recorded.size
            }
            _ => released.stretches.push((BlockPool::new(recorded.stream, claim.small), recorded.size)),
        }
        released.end = segment.address.saturating_add(recorded.size);
        if recorded.is_captured {
            self.graph_pools -= recorded.size;
        } else {
            self.reserved -= recorded.size;
        }
    }

    fn is_modelled(&self, claim: &Segment, segment: &Allocation, ledger: &Ledger) -> bool {
        let is_here = ledger.backing(segment).is_some_and(|memory| memory.is_on_card(self.device));
        is_here && claim.pool.owner == PoolOwner::PyTorch
    }
}
