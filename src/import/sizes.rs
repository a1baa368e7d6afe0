//! Finds the sizes of blocks that a trace gives only by their requests.
//!
//! In a fixed large segment, PyTorch leaves with a block any remainder that is too small to split off.

use std::collections::BTreeMap;

use super::history::{Block, History, Segment, Step};
use crate::allocator::LARGEST_SMALL_BLOCK;

struct Layout<'a> {
    blocks: &'a mut [Block],
    segments: BTreeMap<u64, Segment>,
    /// The places of the blocks in fixed large segments, by their addresses.
    live: BTreeMap<u64, u32>,
    /// A request of this size keeps all of the block that it is given.
    max_split: u64,
    blocks_outside: u64,
}

pub fn settle(history: &mut History, max_split: u64) {
    let History { segments, blocks, old_segments, old_blocks, steps, .. } = history;
    let mut layout =
        Layout { blocks, segments: BTreeMap::new(), live: BTreeMap::new(), max_split, blocks_outside: 0 };
    let extent = |place: u32| (segments[place as usize].address, segments[place as usize]);
    layout.segments.extend(old_segments.iter().map(|&place| extent(place)));
    // From the top down, so that each block's upper neighbour is in place before it.
    old_blocks.sort_by_key(|&place| layout.blocks[place as usize].address);
    old_blocks.iter().rev().for_each(|&place| layout.add(place));
    for &(_, step) in &*steps {
        match step {
            Step::Take(place) => layout.segments.extend([extent(place)]),
            Step::Release(place) => drop(layout.segments.remove(&segments[place as usize].address)),
            Step::Alloc(place) => layout.add(place),
            Step::Free(place) if layout.blocks[place as usize].size > LARGEST_SMALL_BLOCK => {
                layout.live.remove(&layout.blocks[place as usize].address);
            }
            _ => {}
        }
    }
    history.contradictions += layout.blocks_outside;
}

impl Layout<'_> {
    fn add(&mut self, place: u32) {
        let Block { address, size, .. } = self.blocks[place as usize];
        let below = self.segments.range(..=address).next_back().map(|(_, segment)| segment);
        let Some(segment) = below.filter(|segment| address - segment.address < segment.size) else {
            self.blocks_outside += 1;
            return;
        };
        if size <= LARGEST_SMALL_BLOCK || segment.range.is_some() {
            return;
        }
        let (start, end) = (segment.address, segment.address + segment.size);
        let next = self.live.range(address + 1..end).next().map_or(end, |(&next, _)| next);
        self.extend(place, next);
        // A new block begins where a hole did, so that shows the remainder of an old block below it.
        if let Some((_, &below)) = self.live.range(start..address).next_back() {
            self.extend(below, address);
        }
        self.live.insert(address, place);
    }

    /// Lets the block reach `edge`, if what lies between is no hole that the allocator would have left.
    fn extend(&mut self, place: u32, edge: u64) {
        let block = &mut self.blocks[place as usize];
        let remainder = (edge - block.address).saturating_sub(block.size);
        if !block.is_exact && (remainder <= LARGEST_SMALL_BLOCK || block.size >= self.max_split) {
            block.size += remainder;
        }
    }
}
