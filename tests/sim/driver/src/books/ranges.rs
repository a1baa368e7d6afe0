//! A set of free address ranges, handed out by best fit.

use std::collections::{BTreeMap, BTreeSet};

use simgpu_common::abi::Address;

#[derive(Default)]
pub struct FreeRanges {
    by_start: BTreeMap<Address, usize>,
    by_length: BTreeSet<(usize, Address)>,
}

impl FreeRanges {
    pub fn take(&mut self, length: usize) -> Option<Address> {
        let &(found, start) = self.by_length.range((length, 0)..).next()?;
        self.remove(start);
        if found > length {
            self.insert(start + length, found - length);
        }
        Some(start)
    }

    /// As `take`, from the top of the range.
    pub fn take_from_top(&mut self, length: usize) -> Option<Address> {
        let &(found, start) = self.by_length.range((length, 0)..).next()?;
        self.remove(start);
        if found > length {
            self.insert(start, found - length);
        }
        Some(start + found - length)
    }

    /// Returns the start and length of the range after merging with its neighbours.
    pub fn give(&mut self, mut start: Address, mut length: usize) -> (Address, usize) {
        length += self.remove(start + length);
        if let Some((&before, &gap)) = self.by_start.range(..start).next_back()
            && before + gap == start
        {
            length += self.remove(before);
            start = before;
        }
        self.insert(start, length);
        (start, length)
    }

    /// Returns the length of the range that began at `start`, or 0 if none did.
    pub fn remove(&mut self, start: Address) -> usize {
        let Some(length) = self.by_start.remove(&start) else { return 0 };
        self.by_length.remove(&(length, start));
        length
    }

    fn insert(&mut self, start: Address, length: usize) {
        self.by_start.insert(start, length);
        self.by_length.insert((length, start));
    }
}
