//! Segments as chains of blocks, and the lists in which the allocator looks for one.

use std::collections::BTreeMap;
use std::ops::Index;

use super::free_list::{Entry, FreeList, Id};
use super::sizes::Pool;

const NONE: Id = Id::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum State {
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
    /// Its segment's place in the order that breaks ties, with room after it for every offset.
    rank: u64,
    previous: Id,
    next: Id,
    pub pool: Pool,
    pub state: State,
}

impl Block {
    #[inline]
    pub fn previous(&self) -> Option<Id> {
        (self.previous != NONE).then_some(self.previous)
    }

    #[inline]
    pub fn next(&self) -> Option<Id> {
        (self.next != NONE).then_some(self.next)
    }

    pub fn is_whole_segment(&self) -> bool {
        (self.previous, self.next) == (NONE, NONE)
    }

    #[inline]
    fn place(&self) -> u64 {
        self.rank.wrapping_add(self.offset)
    }
}

#[derive(Default)]
struct Lists {
    free: FreeList,
    unmapped: BTreeMap<u64, Id>,
}

/// A block is in its pool's list from [`Self::settle`] until [`Self::take`].
#[derive(Default)]
pub struct Blocks {
    all: Vec<Block>,
    unused: Vec<Id>,
    lists: Vec<Lists>,
}

impl Index<Id> for Blocks {
    type Output = Block;

    #[inline]
    fn index(&self, id: Id) -> &Block {
        &self.all[id as usize]
    }
}

impl Blocks {
    /// A pool must be opened before it is looked in.
    #[inline]
    pub fn open(&mut self, pool: Pool) {
        if self.lists.len() <= pool.index() {
            self.lists.resize_with(pool.index() + 1, Lists::default);
        }
    }

    /// The new block is the whole segment, and is taken.
    pub fn add_segment(&mut self, pool: Pool, base: u64, rank: u64, size: u64) -> Id {
        self.open(pool);
        self.add(Block { base, offset: 0, size, rank, previous: NONE, next: NONE, pool, state: State::Live })
    }

    pub fn remove_segment(&mut self, id: Id) {
        self.take(id);
        self.unused.push(id);
    }

    /// The free blocks of at least `size`, best fit first.
    #[inline]
    pub fn free_in(&self, pool: Pool, size: u64) -> impl Iterator<Item = Id> {
        self.lists[pool.index()].free.at_least(size)
    }

    pub fn unmapped_in(&self, pool: Pool) -> impl Iterator<Item = Id> {
        self.lists[pool.index()].unmapped.values().copied()
    }

    pub fn all_free(&self) -> Vec<Id> {
        self.lists.iter().flat_map(|lists| lists.free.at_least(0)).collect()
    }

    #[inline]
    pub fn take(&mut self, id: Id) {
        let block = &mut self.all[id as usize];
        let lists = &mut self.lists[block.pool.index()];
        match std::mem::replace(&mut block.state, State::Live) {
            State::Free => lists.free.remove(Entry::new(block.size, block.place(), id)),
            State::Unmapped => _ = lists.unmapped.remove(&block.place()),
            State::Live => {}
        }
    }

    /// Cuts a taken block down to `size`, and returns the rest, also taken.
    #[inline]
    pub fn split(&mut self, id: Id, size: u64) -> Id {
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
    pub fn trim(&mut self, id: Id, size: u64, state: State) {
        if self[id].size > size {
            let rest = self.split(id, size);
            self.settle(rest, state);
        }
    }

    /// Makes a taken block free or unmapped. Returns the block that it forms with its like neighbours.
    #[inline]
    pub fn settle(&mut self, mut id: Id, state: State) -> Id {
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
            State::Unmapped => _ = lists.unmapped.insert(block.place(), id),
            _ => lists.free.insert(Entry::new(block.size, block.place(), id)),
        }
        id
    }

    #[inline]
    fn absorb_next(&mut self, id: Id) {
        let next = self[id].next;
        self.all[id as usize].size += self[next].size;
        self.link(id, self[next].next);
        self.unused.push(next);
    }

    #[inline]
    fn link(&mut self, first: Id, second: Id) {
        self.all[first as usize].next = second;
        if second != NONE {
            self.all[second as usize].previous = first;
        }
    }

    #[inline]
    fn add(&mut self, block: Block) -> Id {
        let Some(id) = self.unused.pop() else {
            self.all.push(block);
            return (self.all.len() - 1) as Id;
        };
        self.all[id as usize] = block;
        id
    }
}
