//! What a program asked of one GPU, apart from how the allocator answered.

use std::sync::Arc;

use super::allocator::{LARGEST_SMALL_BLOCK, SMALLEST_BLOCK};
use super::opening::Opening;

/// Each stream has two pools, one for small blocks and one for large.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pool(u16);

impl Pool {
    /// Any streams beyond the 32,768th share the last pools.
    pub fn new(stream: usize, is_small: bool) -> Self {
        Self((stream.min(usize::from(u16::MAX / 2)) as u16) << 1 | u16::from(is_small))
    }

    #[inline]
    pub fn serving(stream: usize, size: u64) -> Self {
        Self::new(stream, size <= LARGEST_SMALL_BLOCK)
    }

    #[inline]
    pub fn is_small(self) -> bool {
        self.0 & 1 == 1
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// The size of block that a request needs.
#[inline]
pub fn rounded(request: u64) -> u64 {
    // No card comes near the upper bound, and sums of such sizes cannot overflow.
    request.clamp(1, 1 << 56).next_multiple_of(SMALLEST_BLOCK)
}

/// A live tensor is known by the lowest slot that was vacant, so that the turns of a loop read alike.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Step {
    Allocate {
        slot: u32,
        pool: Pool,
        size: u64,
    },
    Free {
        slot: u32,
    },
    /// A request that was refused, and that the program did without.
    Caught {
        pool: Pool,
        size: u64,
    },
    EmptyCache,
    /// This much of the card was found to be in use outside PyTorch's cache.
    Outside(u64),
    /// Another library asked for memory, which brings the use outside the cache to this.
    OtherRequest(u64),
    /// The private pools of CUDA graphs now hold this much.
    GraphPools(u64),
    /// In the recording, the cache has this much reserved once the next step is done.
    Reserved(u64),
    /// In the recording, the next step made a segment at this address.
    Segment(u64),
    /// The next request is the one that the run died of.
    Fatal,
    /// The events begin after a gap.
    Resume(Arc<Opening>),
}

/// Sums of these tell one placing of tensors from another.
#[inline]
pub fn mark(slot: u32, value: u64) -> u64 {
    let product = u128::from(value ^ 0x2545_f491_4f6c_dd1d)
        * u128::from((u64::from(slot) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    product as u64 ^ (product >> 64) as u64
}
