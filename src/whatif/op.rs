//! What a program asked of one GPU, apart from how the allocator answered.

use std::sync::Arc;

use crate::allocator::{BlockPool, SegmentLayout};

/// A live tensor is numbered by the lowest vacant slot, so that each iteration of a loop gives equal ops.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Op {
    Allocate {
        slot: u32,
        pool: BlockPool,
        size: u64,
    },
    /// Of the tensor in this slot.
    Free(u32),
    /// A request that was refused, and that the program did without.
    Caught {
        pool: BlockPool,
        size: u64,
    },
    EmptyCache,
    /// This much of the card was found to be in use outside PyTorch's cache.
    NonTorch(u64),
    /// Another library asked for memory, which brings the use outside the cache to this.
    OtherRequest(u64),
    /// The private pools of CUDA graphs now hold this much.
    GraphPools(u64),
    /// In the recording, the cache has this much reserved once the next op is done.
    Reserved(u64),
    /// In the recording, the next op made a segment at this address.
    Segment(u64),
    /// The next request is the one that the run died of.
    Fatal,
    /// The events begin after a gap.
    Resume(Arc<InitialCache>),
}

/// The cache as it stood where the events resume after a gap.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct InitialCache {
    /// Oldest first.
    pub segments: Vec<SegmentLayout>,
    pub reserved: u64,
    pub is_expandable: bool,
    /// The requests of the live tensors, oldest first. Other settings start from these.
    pub requests: Vec<Op>,
}

/// One occurrence of a sequence.
pub struct Occurrence {
    pub sequence: usize,
    pub allocations_before: u64,
    /// A hash of the addresses that its tensors had in the recording.
    pub address_hash: u64,
}

/// A part of a workload: each distinct sequence of ops once, and the order in which they occur.
#[derive(Default)]
pub struct Batch {
    pub sequences: Vec<Arc<[Op]>>,
    pub occurrences: Vec<Occurrence>,
}

/// Hashes a slot with a value. Such hashes are summed, so that one can be taken out again.
#[inline]
pub fn mix(slot: u32, value: u64) -> u64 {
    let product = u128::from(value ^ 0x2545_f491_4f6c_dd1d)
        * u128::from((u64::from(slot) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    product as u64 ^ (product >> 64) as u64
}
