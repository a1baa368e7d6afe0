//! A model of PyTorch's caching allocator, which `c10/cuda/CUDACachingAllocator.cpp` defines.
//!
//! It knows nothing of recordings. `whatif` puts the questions to it.

mod addresses;
mod blocks;
mod caching;
mod expandable;
mod free_list;
mod settings;
mod sizes;

pub use addresses::{Addresses, Ties};
pub use blocks::State;
pub use caching::{Allocator, HeldSegment, Piece};
pub use free_list::Id;
pub use settings::Settings;
pub use sizes::{LARGE_SEGMENT, Pool, SMALL_SEGMENT, SMALLEST_BLOCK, rounded, segment_size};
