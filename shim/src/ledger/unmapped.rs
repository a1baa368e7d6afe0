//! The segments whose memory has been unmapped while their addresses stay reserved.
//!
//! A library that pauses a model unmaps PyTorch's segments, and later maps new memory at the same
//! addresses. The pool knows nothing of it, so no new block shows whose that memory is.

use std::collections::BTreeMap;
use std::ops::Range;

use vramwhy_format::Segment;

/// The end and the claim of each, by its start. None overlaps another.
#[derive(Default)]
pub struct UnmappedSegments(BTreeMap<u64, (u64, Segment)>);

impl UnmappedSegments {
    pub fn insert(&mut self, addresses: Range<u64>, segment: Segment) {
        self.0.insert(addresses.start, (addresses.end, segment));
    }

    pub fn contains(&self, address: u64) -> bool {
        self.0.range(..=address).next_back().is_some_and(|(_, &(end, _))| address < end)
    }

    /// Takes `addresses` out, and returns the claim of a segment that had any of them.
    pub fn remove(&mut self, addresses: Range<u64>) -> Option<Segment> {
        let mut found = None;
        while let Some((&start, &(end, segment))) = self.0.range(..addresses.end).next_back()
            && end > addresses.start
        {
            self.0.remove(&start);
            if start < addresses.start {
                self.insert(start..addresses.start, segment);
            }
            if end > addresses.end {
                self.insert(addresses.end..end, segment);
            }
            found = Some(segment);
        }
        found
    }
}
