//! One pool's free blocks, by size and then by position. A replay spends most of its time here.
//!
//! They are sorted into bins by size. A bin mostly has one or two, and only a crowded one needs a tree.

use std::collections::BTreeSet;

use super::sizes::SMALLEST_BLOCK;

pub type BlockId = u32;

const BINS: usize = u128::BITS as usize;
const SORTED_ENTRIES: usize = 8;
const POSITION_BITS: u32 = u64::BITS - SMALLEST_BLOCK.ilog2();

/// A block's size, position and id, from the high bits down. There is room for sizes below 1 PiB.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry(u128);

impl Entry {
    #[inline]
    pub fn new(size: u64, position: u64, id: BlockId) -> Self {
        let size = (size / SMALLEST_BLOCK).min(u64::MAX >> (POSITION_BITS - BlockId::BITS));
        let key = u128::from(size) << POSITION_BITS | u128::from(position / SMALLEST_BLOCK);
        Self(key << BlockId::BITS | u128::from(id))
    }

    /// There are four bins for each power of two.
    #[inline]
    fn bin(self) -> usize {
        let size = ((self.0 >> (POSITION_BITS + BlockId::BITS)) as u64 + 1) << 2;
        let power = size.ilog2() - 2;
        ((power * 4 + (size >> power) as u32 % 4) as usize).min(BINS - 1)
    }
}

pub struct FreeList {
    bins: [Bin; BINS],
    /// A bit for each bin that is not empty.
    filled: u128,
}

/// Its lowest few entries, from the highest down, and any others.
#[derive(Default)]
struct Bin {
    lowest: Vec<Entry>,
    others: BTreeSet<Entry>,
}

impl Default for FreeList {
    fn default() -> Self {
        Self { bins: std::array::from_fn(|_| Bin::default()), filled: 0 }
    }
}

impl FreeList {
    #[inline]
    pub fn insert(&mut self, mut entry: Entry) {
        self.filled |= 1 << entry.bin();
        let Bin { lowest, others } = &mut self.bins[entry.bin()];
        if lowest.len() == SORTED_ENTRIES {
            if entry > lowest[0] {
                others.insert(entry);
                return;
            }
            others.insert(lowest.remove(0));
        }
        // Carrying each entry along by hand saves a call to memmove.
        for held in lowest.iter_mut() {
            (*held, entry) = (entry.max(*held), entry.min(*held));
        }
        lowest.push(entry);
    }

    /// `entry` must be there.
    #[inline]
    pub fn remove(&mut self, entry: Entry) {
        let Bin { lowest, others } = &mut self.bins[entry.bin()];
        if entry > lowest[0] {
            others.remove(&entry);
            return;
        }
        let mut carried = lowest.pop().unwrap_or(entry);
        for held in lowest.iter_mut().rev() {
            if carried == entry {
                break;
            }
            carried = std::mem::replace(held, carried);
        }
        if !others.is_empty() {
            lowest.splice(..0, others.pop_first());
        } else if lowest.is_empty() {
            self.filled &= !(1 << entry.bin());
        }
    }

    /// The first entry that is not below `least`.
    #[inline]
    fn first_from(&self, least: Entry) -> Option<Entry> {
        let Bin { lowest, others } = &self.bins[least.bin()];
        let in_bin = lowest.iter().rev().find(|&&entry| entry >= least);
        let found = in_bin.or_else(|| if others.is_empty() { None } else { others.range(least..).next() });
        let later = (self.filled & !1 << least.bin()).trailing_zeros() as usize;
        found.or_else(|| self.bins.get(later)?.lowest.last()).copied()
    }

    /// The blocks of at least `size`, in order.
    #[inline]
    pub fn at_least(&self, size: u64) -> impl Iterator<Item = BlockId> {
        let mut least = Entry::new(size, 0, 0);
        std::iter::from_fn(move || {
            let entry = self.first_from(least)?;
            least = Entry(entry.0 + 1);
            Some(entry.0 as BlockId)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use rustc_hash::FxBuildHasher;

    use super::*;

    #[test]
    fn it_orders_as_a_tree_does_while_it_grows_and_shrinks() {
        let mut list = FreeList::default();
        let mut tree = BTreeSet::new();
        let random = |id: BlockId, seed: u64| FxBuildHasher.hash_one((id, seed));
        let block = |id: BlockId| (random(id, 1) % 400 * SMALLEST_BLOCK, random(id, 2) / 512 * 512, id);
        for id in (0..1000).chain(0..1000) {
            let (size, position, _) = block(id);
            if tree.remove(&block(id)) {
                list.remove(Entry::new(size, position, id));
            } else {
                tree.insert(block(id));
                list.insert(Entry::new(size, position, id));
            }
            assert!(list.at_least(size).eq(tree.range((size, 0, 0)..).map(|block| block.2)));
        }
        assert_eq!(list.at_least(0).count(), 0);
    }
}
