//! PyTorch's segments on one GPU, as the recording has them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use vramwhy_format::{Kind, Segment};

use crate::allocator::{BlockPool, Settings, round_size, segment_size};
use crate::model::Ledger;
use crate::trace::{Allocation, Tensor};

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
        let recorded = self.by_address.range(..=tensor.address).next_back().map(|(_, recorded)| recorded);
        recorded
            .is_none_or(|recorded| !recorded.is_captured)
            .then(|| (BlockPool::serving(recorded.map_or(0, |recorded| recorded.stream), size), size))
    }

    /// Returns the memory behind the segment, if it is new and on this GPU.
    pub fn claim<'a>(&mut self, claim: &Segment, ledger: &'a Ledger) -> Option<&'a Allocation> {
        let segment =
            self.on_this_card(claim.id, ledger).filter(|it| !self.by_address.contains_key(&it.address))?;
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
            (self.newest, self.lowest_and_highest) =
                (Some(address), Some((lowest.min(address), highest.max(address))));
        }
        ledger.backing(segment)
    }

    /// `None` if `id` is no segment on this GPU.
    pub fn release(&mut self, id: u64, ledger: &Ledger) -> Option<()> {
        let (claim, segment) = (ledger.segments.get(&id)?, self.on_this_card(id, ledger)?);
        let recorded = self.by_address.remove(&segment.address)?;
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
        *(if recorded.is_captured { &mut self.graph_pools } else { &mut self.reserved }) -= recorded.size;
        Some(())
    }

    fn on_this_card<'a>(&self, id: u64, ledger: &'a Ledger) -> Option<&'a Allocation> {
        let is_here = |memory: &Allocation| memory.kind.is_on_card() && memory.device == Some(self.device);
        ledger.allocations.get(&id).filter(|segment| ledger.backing(segment).is_some_and(is_here))
    }
}
