//! Expandable segments: a range of addresses for each pool, with pages mapped into it as needed.

use super::{Allocator, BlockId, BlockPool, BlockState, LARGE_SEGMENT, SMALL_SEGMENT};

fn page(pool: BlockPool) -> u64 {
    if pool.is_small() { SMALL_SEGMENT } else { LARGE_SEGMENT }
}

impl Allocator {
    pub(super) fn range_size(&self, pool: BlockPool) -> u64 {
        (self.card + self.card / 8).max(1).next_multiple_of(page(pool))
    }

    /// A free block's size together with the unmapped addresses after it.
    #[inline]
    pub(super) fn expandable_size(&self, id: BlockId) -> u64 {
        let next = self.blocks[id].next().map(|next| &self.blocks[next]);
        self.blocks[id].size
            + next.filter(|next| next.state == BlockState::Unmapped).map_or(0, |next| next.size)
    }

    /// Maps pages at the first place where that makes a free block of `size`.
    pub(super) fn expand(&mut self, pool: BlockPool, size: u64) -> Option<BlockId> {
        // PyTorch adds an empty range for each request that is larger than a range. The model keeps only
        // one, which gives the same results and spares searching thousands.
        let is_empty_range = |id: BlockId| self.blocks[id].is_whole_segment();
        if size > self.range_size(pool) && self.blocks.unmapped_in(pool).any(is_empty_range) {
            return None;
        }
        let mut id = self.first_vacant_run(pool, size).unwrap_or_else(|| {
            let range = self.add_segment(pool, self.range_size(pool));
            self.blocks.put_back(range, BlockState::Unmapped)
        });
        if self.blocks[id].state == BlockState::Unmapped {
            id = self.map(id, size)?;
        }
        while self.blocks[id].size < size {
            id = self.map(self.blocks[id].next()?, size - self.blocks[id].size)?;
        }
        Some(id)
    }

    /// Where the first run of `size` addresses begins that no tensor uses and that is not all mapped.
    fn first_vacant_run(&self, pool: BlockPool, size: u64) -> Option<BlockId> {
        let blocks = &self.blocks;
        let is_vacant = |id: &BlockId| blocks[*id].state != BlockState::Live;
        let is_long_enough = |start: &BlockId| {
            std::iter::successors(Some(*start), |&id| blocks[id].next().filter(is_vacant))
                .any(|id| blocks[id].offset + blocks[id].size - blocks[*start].offset >= size)
        };
        let mut starts =
            blocks.unmapped_in(pool).map(|id| blocks[id].previous().filter(is_vacant).unwrap_or(id));
        starts.find(is_long_enough)
    }

    /// Maps up to `size` at the start of an unmapped block. Returns the free block that this is part of.
    fn map(&mut self, id: BlockId, size: u64) -> Option<BlockId> {
        let mapped = size.next_multiple_of(page(self.blocks[id].pool)).min(self.blocks[id].size);
        if !self.reserve(self.reserved + mapped) {
            return None;
        }
        self.blocks.take(id);
        self.blocks.trim(id, mapped, BlockState::Unmapped);
        Some(self.blocks.put_back(id, BlockState::Free))
    }

    /// Gives back the pages that lie wholly inside a free block.
    pub(super) fn unmap(&mut self, mut id: BlockId) {
        let block = self.blocks[id];
        let page = page(block.pool);
        let start = block.offset.next_multiple_of(page);
        let end = (block.offset + block.size) / page * page;
        if start >= end {
            return;
        }
        self.blocks.take(id);
        if start > block.offset {
            let head = id;
            id = self.blocks.split(head, start - block.offset);
            self.blocks.put_back(head, BlockState::Free);
        }
        self.blocks.trim(id, end - start, BlockState::Free);
        self.note_reserved(self.reserved - (end - start));
        id = self.blocks.put_back(id, BlockState::Unmapped);
        if self.blocks[id].is_whole_segment() {
            self.remove_segment(id);
        }
    }
}
