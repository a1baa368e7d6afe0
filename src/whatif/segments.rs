//! PyTorch's segments on one GPU, as the recording has them.

use rustc_hash::FxHashMap;
use vramwhy_format::PoolOwner;

use super::op::Op;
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
    /// The large pool of each stream and `MemPool`.
    pools: FxHashMap<(Option<u64>, u64), BlockPool>,
    /// Whether any segment is outside the first stream's ordinary pools.
    has_several_pools: bool,
    /// Outside the private pools of CUDA graphs and pluggable allocators, and in them.
    pub reserved: u64,
    pub private_pools: u64,
    /// What has been given back, and the address of the latest segment, until someone takes them.
    pub released: Option<Released>,
    pub newest: Option<Op>,
    lowest_and_highest: Option<(u64, u64)>,
    /// How many more segments lay above all earlier ones than below them all.
    pub rise: i64,
}

impl Segments {
    pub fn new(device: u32) -> Self {
        Self { device, ..Self::default() }
    }

    pub fn total(&self) -> u64 {
        self.reserved + self.private_pools
    }

    /// Pools are numbered as they are first seen.
    pub fn large_pool(&mut self, stream: Option<u64>, mem_pool: u64) -> BlockPool {
        let next = BlockPool::large(self.pools.len(), mem_pool != 0);
        let pool = *self.pools.entry((stream, mem_pool)).or_insert(next);
        self.has_several_pools |= pool != BlockPool::default();
        pool
    }

    pub fn pool_of(&mut self, segment: &Segment) -> BlockPool {
        self.large_pool(segment.claim.stream, segment.claim.mem_pool).sibling(segment.claim.small)
    }

    /// What was asked for: a tensor's stream and `MemPool` are those of the segment that it landed in.
    /// `None` in a private pool, which is not replayed.
    #[inline]
    pub fn request_of(&self, tensor: &Tensor, ledger: &Ledger) -> Option<(BlockPool, u64)> {
        let size = round_size(tensor.requested_size());
        if !self.has_several_pools && self.private_pools == 0 {
            return Some((BlockPool::default().serving(size), size));
        }
        let segment = ledger.segment_at(tensor.address);
        if segment.is_some_and(|segment| segment.is_opaque) {
            return None;
        }
        let pool = segment.and_then(|it| self.pools.get(&(it.claim.stream, it.claim.mem_pool)).copied());
        Some((pool.unwrap_or_default().serving(size), size))
    }

    pub fn is_modelled(&self, segment: &Segment) -> bool {
        segment.card == Some(self.device) && segment.claim.pool.owner == PoolOwner::PyTorch
    }

    pub fn add(&mut self, segment: &Segment) {
        self.pool_of(segment);
        if segment.is_opaque {
            self.private_pools += segment.size;
            return;
        }
        self.reserved += segment.size;
        let address = segment.expandable_range.unwrap_or(segment.address);
        let is_expandable = segment.expandable_range.is_some();
        self.newest = Some(Op::Segment { address, is_expandable });
        // The ranges of expandable segments rise even where other addresses fall.
        if is_expandable {
            return;
        }
        let (lowest, highest) = self.lowest_and_highest.unwrap_or((address, address));
        self.rise += i64::from(address > highest) - i64::from(address < lowest);
        self.lowest_and_highest = Some((lowest.min(address), highest.max(address)));
    }

    pub fn release(&mut self, segment: &Segment) {
        let reserved_before = self.total();
        let sum = if segment.is_opaque { &mut self.private_pools } else { &mut self.reserved };
        *sum = sum.saturating_sub(segment.size);
        // A MemPool gives its memory back when it is dropped, which is no sign of `empty_cache()`.
        if segment.claim.mem_pool != 0 {
            return;
        }
        let pool = self.pool_of(segment);
        let released =
            self.released.get_or_insert(Released { reserved_before, stretches: Vec::new(), end: 0 });
        let is_next_page = segment.expandable_range.is_some() && released.end == segment.address;
        match released.stretches.last_mut() {
            Some((_, size)) if is_next_page => *size += segment.size,
            _ => released.stretches.push((pool, segment.size)),
        }
        released.end = segment.address.saturating_add(segment.size);
    }
}
