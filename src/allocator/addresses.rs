//! Where the driver would put a segment. Addresses decide nothing but ties between equal free blocks,
//! and those of a run that never happened can only be guessed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Far enough from both ends for any run to grow either way.
const MIDDLE: u64 = 1 << 60;

/// Which of two equal free blocks PyTorch takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum TieBreak {
    /// The one at the lower address, where the driver hands out ever higher ones.
    #[default]
    RisingAddresses,
    /// The one at the lower address, where the driver hands out ever lower ones.
    FallingAddresses,
    /// The one in the older segment, as in PyTorch 2.16.
    OldestSegment,
}

/// Reuses the tightest range that a segment has left, or else takes new addresses.
#[derive(Default)]
pub struct Addresses {
    is_falling: bool,
    used: Option<Range<u64>>,
    /// The ends of segments, and of the holes that they have left, by their starts.
    segments: BTreeMap<u64, u64>,
    holes: BTreeMap<u64, u64>,
    holes_by_size: BTreeSet<(u64, u64)>,
}

impl Addresses {
    pub fn new(tie_break: TieBreak) -> Self {
        Self { is_falling: tie_break == TieBreak::FallingAddresses, ..Self::default() }
    }

    /// `recorded` is what the driver really answered. It is not used if the model has a segment there, as
    /// when the recorded run had just given that one back.
    pub fn take(&mut self, size: u64, recorded: Option<u64>) -> u64 {
        let is_vacant =
            |start: &u64| self.segments.range(..start + size).next_back().is_none_or(|(_, end)| end <= start);
        let recorded = recorded.map(|address| address.min(MIDDLE) + MIDDLE).filter(is_vacant);
        let start = recorded.unwrap_or_else(|| self.guess(size));
        let end = start + size;
        self.segments.insert(start, end);
        while let Some((&from, &to)) = self.holes.range(..end).next_back().filter(|(_, to)| **to > start) {
            self.remove_hole(from);
            self.add_hole(from..start);
            self.add_hole(end..to);
        }
        let used = self.used.get_or_insert(start..end);
        *used = used.start.min(start)..used.end.max(end);
        start
    }

    /// Undoes the shift that `take` gives to a recorded address.
    #[inline]
    pub fn as_recorded(address: u64) -> u64 {
        address.wrapping_sub(MIDDLE)
    }

    fn guess(&self, size: u64) -> u64 {
        let used = self.used.clone().unwrap_or(MIDDLE..MIDDLE);
        match (self.holes_by_size.range((size, 0)..).next(), self.is_falling) {
            (Some(&(_, start)), false) => start,
            (Some(&(length, start)), true) => start + length - size,
            (None, false) => used.end,
            (None, true) => used.start.saturating_sub(size),
        }
    }

    pub fn give_back(&mut self, address: u64, size: u64) {
        self.segments.remove(&address);
        let before = self.holes.range(..address).next_back().filter(|(_, end)| **end == address);
        let start = before.map_or(address, |(&start, _)| start);
        self.remove_hole(start);
        let end = self.remove_hole(address + size).unwrap_or(address + size);
        match (&mut self.used, self.is_falling) {
            (Some(used), false) if used.end == end => used.end = start,
            (Some(used), true) if used.start == start => used.start = end,
            _ => self.add_hole(start..end),
        }
    }

    fn add_hole(&mut self, hole: Range<u64>) {
        if !hole.is_empty() {
            self.holes.insert(hole.start, hole.end);
            self.holes_by_size.insert((hole.end - hole.start, hole.start));
        }
    }

    /// Returns where it ended.
    fn remove_hole(&mut self, start: u64) -> Option<u64> {
        let end = self.holes.remove(&start)?;
        self.holes_by_size.remove(&(end - start, start));
        Some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_go_on_from_recorded_addresses_and_reuse_what_was_given_back() {
        for (tie_break, recorded, expected) in [
            (TieBreak::RisingAddresses, [1000, 1010, 1020], [1030, 1000]),
            (TieBreak::FallingAddresses, [1020, 1010, 1000], [970, 1015]),
        ] {
            let mut addresses = Addresses::new(tie_break);
            let taken = recorded.map(|address| addresses.take(10, Some(address)));
            taken[..2].iter().for_each(|&address| addresses.give_back(address, 10));
            assert_eq!([30, 15].map(|size| Addresses::as_recorded(addresses.take(size, None))), expected);
        }
    }

    #[test]
    fn a_recorded_address_is_not_given_twice() {
        let mut addresses = Addresses::new(TieBreak::RisingAddresses);
        let taken = [1000, 1005].map(|address| Addresses::as_recorded(addresses.take(10, Some(address))));
        assert_eq!(taken, [1000, 1010]);
    }
}
