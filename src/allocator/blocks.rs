//! Segments as chains of blocks, and the lists in which the allocator looks for one.

use std::collections::BTreeMap;
use std::ops::Index;

use super::free_list::{BlockId, Entry, FreeList};
use super::sizes::BlockPool;

const NONE: BlockId = BlockId::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum BlockState {
    Live,
    Free,
    /// Addresses of an expandable segment with no memory behind them.
    Unmapped,
}

#[derive(Clone, Copy)]
pub struct Block {
    /// The address of its segment.
    pub base: u64,
    pub offset: u64,
    pub size: u64,
    /// Orders its segment among the others, to break ties. Adding a block's offset orders the blocks.
    rank: u64,
    previous: BlockId,
    next: BlockId,
    pub pool: BlockPool,
    pub state: BlockState,
}

impl Block {
    #[inline]
    pub fn previous(&self) -> Option<BlockId> {
        (self.previous != NONE).then_some(self.previous)
    }

    #[inline]
    pub fn next(&self) -> Option<BlockId> {
        (self.next != NONE).then_some(self.next)
    }

    pub fn is_whole_segment(&self) -> bool {
        (self.previous, self.next) == (NONE, NONE)
    }

    #[inline]
    fn position(&self) -> u64 {
        self.rank.wrapping_add(self.offset)
    }
}

#[derive(Default)]
struct Lists {
    free: FreeList,
    unmapped: BTreeMap<u64, BlockId>,
}

/// A block is in its pool's list from [`Self::put_back`] until [`Self::take`], and is "taken" otherwise.
#[derive(Default)]
pub struct Blocks {
    all: Vec<Block>,
    unused: Vec<BlockId>,
    lists: Vec<Lists>,
}

impl Index<BlockId> for Blocks {
    type Output = Block;

    #[inline]
    fn index(&self, id: BlockId) -> &Block {
        &self.all[id as usize]
    }
}

impl Blocks {
    /// A pool must be opened before it is looked in.
    #[inline]
    pub fn open(&mut self, pool: BlockPool) {
        if self.lists.len() <= pool.index() {
            self.lists.resize_with(pool.index() + 1, Lists::default);
        }
    }

    /// The new block is the whole segment, and is taken.
    pub fn add_segment(&mut self, pool: BlockPool, base: u64, rank: u64, size: u64) -> BlockId {
        self.open(pool);
        let state = BlockState::Live;
        self.add(Block { base, offset: 0, size, rank, previous: NONE, next: NONE, pool, state })
    }

    pub fn remove_segment(&mut self, id: BlockId) {
        self.take(id);
        self.unused.push(id);
    }

    /// The free blocks of at least `size`, best fit first.
    #[inline]
    pub fn free_in(&self, pool: BlockPool, size: u64) -> impl Iterator<Item = BlockId> {
        self.lists[pool.index()].free.at_least(size)
    }

    pub fn unmapped_in(&self, pool: BlockPool) -> impl Iterator<Item = BlockId> {
        self.lists[pool.index()].unmapped.values().copied()
    }

    pub fn all_free(&self) -> Vec<BlockId> {
        self.lists.iter().flat_map(|lists| lists.free.at_least(0)).collect()
    }

    #[inline]
    pub fn take(&mut self, id: BlockId) {
        let block = &mut self.all[id as usize];
        let lists = &mut self.lists[block.pool.index()];
        match std::mem::replace(&mut block.state, BlockState::Live) {
            BlockState::Free => lists.free.remove(Entry::new(block.size, block.position(), id)),
            BlockState::Unmapped => _ = lists.unmapped.remove(&block.position()),
            BlockState::Live => {}
        }
    }

    /// Cuts a taken block down to `size`, and returns the rest, also taken.
    #[inline]
    pub fn split(&mut self, id: BlockId, size: u64) -> BlockId {
        let whole = self[id];
        let rest =
            self.add(Block { offset: whole.offset + size, size: whole.size - size, previous: id, ..whole });
        self.all[id as usize].size = size;
        self.link(rest, whole.next);
        self.link(id, rest);
        rest
    }

    /// Cuts a taken block down to `size`, and leaves any rest as `state`.
    #[inline]
    pub fn trim(&mut self, id: BlockId, size: u64, state: BlockState) {
        if self[id].size > size {
            let rest = self.split(id, size);
            self.put_back(rest, state);
        }
    }

    /// Makes a taken block free or unmapped. Merges it with neighbours in that state, and returns the result.
    #[inline]
    pub fn put_back(&mut self, mut id: BlockId, state: BlockState) -> BlockId {
        if let Some(next) = self[id].next().filter(|&next| self[next].state == state) {
            self.take(next);
            self.absorb_next(id);
        }
        if let Some(previous) = self[id].previous().filter(|&previous| self[previous].state == state) {
            self.take(previous);
            self.absorb_next(previous);
            id = previous;
        }
        let block = &mut self.all[id as usize];
        block.state = state;
        let lists = &mut self.lists[block.pool.index()];
        match state {
            BlockState::Unmapped => _ = lists.unmapped.insert(block.position(), id),
            _ => lists.free.insert(Entry::new(block.size, block.position(), id)),
        }
        id
    }

    #[inline]
    fn absorb_next(&mut self, id: BlockId) {
        let next = self[id].next;
        self.all[id as usize].size += self[next].size;
        self.link(id, self[next].next);
        self.unused.push(next);
    }

    #[inline]
    fn link(&mut self, first: BlockId, second: BlockId) {
        self.all[first as usize].next = second;
        if second != NONE {
            self.all[second as usize].previous = first;
        }
    }

    #[inline]
    fn add(&mut self, block: Block) -> BlockId {
        let Some(id) = self.unused.pop() else {
            self.all.push(block);
            return (self.all.len() - 1) as BlockId;
        };
        self.all[id as usize] = block;
        id
    }
}
