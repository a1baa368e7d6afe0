//! PyTorch's segments on one GPU, as the recording has them.

use rustc_hash::FxHashMap;
use vramwhy_format::PoolOwner;

use crate::allocator::{BlockPool, Settings, round_size, segment_size};
use crate::model::{Ledger, Segment};
use crate::trace::Tensor;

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
    pub fn request_of(&self, tensor: &Tensor, ledger: &Ledger) -> Option<(BlockPool, u64)> {
        let size = round_size(tensor.requested_size());
        if self.streams.len() <= 1 && self.graph_pools == 0 {
            return Some((BlockPool::serving(0, size), size));
        }
        let claim = ledger.segment_at(tensor.address).map(|segment| segment.claim);
        if claim.is_some_and(|claim| claim.captured) {
            return None;
        }
        let stream = claim.and_then(|claim| self.streams.get(&claim.stream).copied());
        Some((BlockPool::serving(stream.unwrap_or(0), size), size))
    }

    pub fn is_modelled(&self, segment: &Segment) -> bool {
        segment.card == Some(self.device) && segment.claim.pool.owner == PoolOwner::PyTorch
    }

    pub fn add(&mut self, segment: &Segment) {
        self.stream(segment.claim.stream);
        if segment.claim.captured {
            self.graph_pools += segment.size;
            return;
        }
        self.reserved += segment.size;
        let address = segment.expandable_range.unwrap_or(segment.address);
        let (lowest, highest) = self.lowest_and_highest.unwrap_or((address, address));
        self.rise += i64::from(address > highest) - i64::from(address < lowest);
        self.newest = Some(address);
        self.lowest_and_highest = Some((lowest.min(address), highest.max(address)));
    }

    pub fn release(&mut self, segment: &Segment) {
        let pool = BlockPool::new(self.stream(segment.claim.stream), segment.claim.small);
        let reserved_before = self.total();
        let released =
            self.released.get_or_insert(Released { reserved_before, stretches: Vec::new(), end: 0 });
        let is_next_page = segment.expandable_range.is_some() && released.end == segment.address;
        match released.stretches.last_mut() {
            Some((_, size)) if is_next_page => *size += segment.size,
            _ => released.stretches.push((pool, segment.size)),
        }
        released.end = segment.address.saturating_add(segment.size);
        let sum = if segment.claim.captured { &mut self.graph_pools } else { &mut self.reserved };
        *sum = sum.saturating_sub(segment.size);
    }
}
