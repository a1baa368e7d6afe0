//! One pool's free blocks, by size and then by place. A replay spends most of its time here.
//!
//! A pool mostly has a few dozen, for which a sorted array of integers is much faster than a
//! `BTreeMap`. It is cut into runs so that a pool with very many stays fast too.

use super::allocator::SMALLEST_BLOCK;
use super::blocks::Id;

const LONGEST_RUN: usize = 128;
const PLACE_BITS: u32 = u64::BITS - SMALLEST_BLOCK.ilog2();

/// A block's size, place and id, from the high bits down. There is room for sizes below 1 PiB.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry(u128);

impl Entry {
    #[inline]
    pub fn new(size: u64, place: u64, id: Id) -> Self {
        let size = (size / SMALLEST_BLOCK).min(u64::MAX >> (PLACE_BITS - Id::BITS));
        Self(
            (u128::from(size) << PLACE_BITS | u128::from(place / SMALLEST_BLOCK)) << Id::BITS
                | u128::from(id),
        )
    }
}

/// Only the last run may be empty.
pub struct FreeList(Vec<Vec<Entry>>);

impl Default for FreeList {
    fn default() -> Self {
        Self(vec![Vec::new()])
    }
}

impl FreeList {
    /// The run that `entry` belongs in, and its index there.
    #[inline]
    fn find(&self, entry: Entry) -> (usize, usize) {
        let run = self.0[..self.0.len() - 1].partition_point(|run| run[run.len() - 1] < entry);
        (run, self.0[run].partition_point(|&other| other < entry))
    }

    #[inline]
    pub fn insert(&mut self, entry: Entry) {
        let (run, index) = self.find(entry);
        self.0[run].insert(index, entry);
        if self.0[run].len() > LONGEST_RUN {
            let upper = self.0[run].split_off(LONGEST_RUN / 2);
            self.0.insert(run + 1, upper);
        }
    }

    /// `entry` must be there.
    #[inline]
    pub fn remove(&mut self, entry: Entry) {
        let (run, index) = self.find(entry);
        self.0[run].remove(index);
        if self.0[run].is_empty() && self.0.len() > 1 {
            self.0.remove(run);
        }
    }

    /// The blocks of at least `size`, in order.
    #[inline]
    pub fn at_least(&self, size: u64) -> impl DoubleEndedIterator<Item = Id> {
        let (run, index) = self.find(Entry::new(size, 0, 0));
        self.0[run][index..].iter().chain(self.0[run + 1..].iter().flatten()).map(|entry| entry.0 as Id)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::step::mark;
    use super::*;

    #[test]
    fn it_orders_as_a_tree_does_while_it_grows_and_shrinks() {
        let (mut list, mut tree) = (FreeList::default(), BTreeSet::new());
        let block = |id: Id| (mark(id, 1) % 40 * SMALLEST_BLOCK, mark(id, 2) / 512 * 512, id);
        for id in (0..1000).chain(0..1000) {
            let (size, place, _) = block(id);
            match tree.insert(block(id)) || !tree.remove(&block(id)) {
                true => list.insert(Entry::new(size, place, id)),
                false => list.remove(Entry::new(size, place, id)),
            }
            assert!(list.at_least(size).eq(tree.range((size, 0, 0)..).map(|block| block.2)));
        }
        assert_eq!(list.at_least(0).count(), 0);
    }
}
