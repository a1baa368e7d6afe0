//! The rules by which PyTorch's caching allocator serves one GPU.

use super::blocks::{BlockState, Blocks};
use super::sizes::{BlockPool, LARGEST_SMALL_BLOCK, segment_size};
use super::{Addresses, BlockId, Settings, TieBreak};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct BlockLayout {
    pub size: u64,
    pub state: BlockState,
    /// The caller's number for the tensor, if the block is live.
    pub slot: u32,
}

/// A segment as it was found, for [`Allocator::restore`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SegmentLayout {
    pub address: u64,
    pub pool: BlockPool,
    pub blocks: Vec<BlockLayout>,
}

#[derive(Default)]
pub struct Allocator {
    settings: Settings,
    tie_break: TieBreak,
    pub(super) card: u64,
    pub blocks: Blocks,
    addresses: Addresses,
    next_rank: u64,
    /// The most that the driver would let it reserve.
    pub driver_limit: u64,
    /// The most that the process's memory fraction would let it reserve.
    pub limit: u64,
    /// Where the driver put the next segment in the recording.
    pub recorded_address: Option<u64>,
    pub reserved: u64,
    /// The most that it has reserved since this was last reset.
    pub peak: u64,
    /// How often it has taken memory from the driver or given some back.
    pub changes: u64,
    /// Whether it has ever had to give back cached memory to serve a request.
    pub was_refused: bool,
}

impl Allocator {
    pub fn new(settings: Settings, tie_break: TieBreak, card: u64) -> Self {
        let addresses = Addresses::new(tie_break);
        Self { settings, tie_break, card, addresses, driver_limit: card, limit: u64::MAX, ..Self::default() }
    }

    /// `size` is a multiple of the smallest block. `None` is an out-of-memory error.
    #[inline]
    pub fn allocate(&mut self, pool: BlockPool, size: u64) -> Option<BlockId> {
        self.blocks.open(pool);
        let id = self.best_fit(pool, size).or_else(|| self.make_room(pool, size))?;
        self.blocks.take(id);
        let rest = self.blocks[id].size - size;
        if pool.is_small()
            || self.settings.expandable
            || (rest > LARGEST_SMALL_BLOCK && size < self.settings.max_split())
        {
            self.blocks.trim(id, size, BlockState::Free);
        }
        Some(id)
    }

    #[inline]
    pub fn free(&mut self, id: BlockId) {
        self.blocks.put_back(id, BlockState::Free);
    }

    pub fn empty_cache(&mut self) {
        for id in self.blocks.all_free() {
            if self.settings.expandable {
                self.unmap(id);
            } else if self.blocks[id].is_whole_segment() {
                self.release(id);
            }
        }
    }

    /// Adds a segment as the recording has it, and calls `hold` with each tensor's slot and block.
    pub fn restore(&mut self, segment: &SegmentLayout, mut hold: impl FnMut(u32, BlockId)) {
        let known: u64 = segment.blocks.iter().map(|block| block.size).sum();
        let size = if self.settings.expandable { self.range_size(segment.pool).max(known) } else { known };
        self.recorded_address = Some(segment.address);
        let mut rest = Some(self.add_segment(segment.pool, size));
        for block in &segment.blocks {
            let Some(id) = rest else { break };
            rest = None;
            if self.blocks[id].size > block.size {
                rest = Some(self.blocks.split(id, block.size));
            }
            let mapped = if block.state == BlockState::Unmapped { 0 } else { block.size };
            self.note_reserved(self.reserved + mapped);
            match block.state {
                BlockState::Live => hold(block.slot, id),
                state => _ = self.blocks.put_back(id, state),
            }
        }
        if let Some(tail) = rest {
            self.blocks.put_back(tail, BlockState::Unmapped);
        }
    }

    #[inline]
    fn best_fit(&self, pool: BlockPool, size: u64) -> Option<BlockId> {
        let mut candidates = self.blocks.free_in(pool, size);
        let mut best = candidates.next()?;
        // A block that can grow counts as large as it could become.
        while self.settings.expandable
            && self.expandable_size(best) > self.blocks[best].size
            && let Some(next) =
                candidates.next().filter(|&next| self.expandable_size(next) < self.expandable_size(best))
        {
            best = next;
        }
        self.settings.allows(size, self.blocks[best].size).then_some(best)
    }

    #[cold]
    fn make_room(&mut self, pool: BlockPool, size: u64) -> Option<BlockId> {
        if let Some(id) = self.grow(pool, size) {
            return Some(id);
        }
        self.was_refused = true;
        if self.release_oversize(pool, size)
            && let Some(id) = self.grow(pool, size)
        {
            return Some(id);
        }
        self.empty_cache();
        self.grow(pool, size)
    }

    fn grow(&mut self, pool: BlockPool, size: u64) -> Option<BlockId> {
        // The limit is tested against a whole segment even where a few pages would do.
        let wanted = self.reserved + segment_size(size);
        if wanted > self.limit {
            None
        } else if self.settings.expandable {
            self.expand(pool, size)
        } else if self.reserve(wanted) {
            Some(self.add_segment(pool, segment_size(size)))
        } else {
            None
        }
    }

    /// Gives back just enough blocks that are too large to split. Returns whether there were enough.
    fn release_oversize(&mut self, pool: BlockPool, size: u64) -> bool {
        if self.settings.expandable {
            return false;
        }
        let oversize = self.settings.max_split();
        let blocks = &self.blocks;
        let mut wanted = size.max(oversize);
        let whole = |least| blocks.free_in(pool, least).filter(|&id| blocks[id].is_whole_segment());
        // One that is large enough, or else the largest first.
        let candidates: Vec<BlockId> =
            whole(wanted).next().map_or_else(|| whole(oversize).collect(), |id| vec![id]);
        for id in candidates.into_iter().rev() {
            wanted = wanted.saturating_sub(self.blocks[id].size);
            self.release(id);
            if wanted == 0 {
                return true;
            }
        }
        false
    }

    /// Asks the driver for what it takes to have reserved `total`.
    pub(super) fn reserve(&mut self, total: u64) -> bool {
        let is_granted = total <= self.driver_limit;
        if is_granted {
            self.note_reserved(total);
        }
        is_granted
    }

    pub(super) fn note_reserved(&mut self, total: u64) {
        self.reserved = total;
        self.peak = self.peak.max(total);
        self.changes += 1;
    }

    pub(super) fn add_segment(&mut self, pool: BlockPool, size: u64) -> BlockId {
        let base = self.addresses.take(size, self.recorded_address.take());
        let rank = if self.tie_break == TieBreak::OldestSegment { self.next_rank } else { base };
        self.next_rank = self.next_rank.wrapping_add(size);
        self.blocks.add_segment(pool, base, rank, size)
    }

    pub(super) fn remove_segment(&mut self, id: BlockId) {
        self.addresses.give_back(self.blocks[id].base, self.blocks[id].size);
        self.blocks.remove_segment(id);
    }

    fn release(&mut self, id: BlockId) {
        self.note_reserved(self.reserved - self.blocks[id].size);
        self.remove_segment(id);
    }
}
