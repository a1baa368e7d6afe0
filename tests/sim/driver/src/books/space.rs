//! Device addresses. They are host memory that costs nothing until it is written, mapped once so that
//! an allocation needs no system call.

use std::ops::Range;

use simgpu_common::abi::Address;
use simgpu_common::status::{OUT_OF_MEMORY, Result};

use super::ranges::FreeRanges;
use super::{PAGE, round_up};

const LOW_START: Address = 2 << 30;
const LOW_BYTES: usize = 1 << 30;
/// Each of PyTorch's expandable segments reserves more addresses than the card has bytes.
const HIGH_BYTES: usize = 16 << 40;

/// The oldest entry points return 32-bit pointers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Bits32,
    Bits64,
}

#[derive(Default)]
struct Arena {
    extent: Range<Address>,
    free: FreeRanges,
}

#[derive(Default)]
pub struct AddressSpace {
    low: Arena,
    high: Arena,
}

impl AddressSpace {
    /// Whole pages, at least `bytes` long.
    pub fn take(&mut self, bytes: usize, width: Width) -> Result<Address> {
        let arena = if width == Width::Bits32 { &mut self.low } else { &mut self.high };
        if arena.extent.is_empty() {
            let extent = match width {
                Width::Bits32 => map(LOW_START, LOW_BYTES).filter(|extent| extent.end <= 1 << 32),
                Width::Bits64 => (0..14).find_map(|halvings| map(0, HIGH_BYTES >> halvings)),
            };
            arena.extent = extent.ok_or(OUT_OF_MEMORY)?;
            arena.free.give(arena.extent.start, arena.extent.len());
        }
        arena.free.take(round_up(bytes, PAGE)?).ok_or(OUT_OF_MEMORY)
    }

    pub fn give(&mut self, start: Address, bytes: usize) {
        let arena = if self.low.extent.contains(&start) { &mut self.low } else { &mut self.high };
        arena.free.give(start, bytes.next_multiple_of(PAGE));
    }

    /// As `give`, for memory that the program may have filled.
    pub fn discard(&mut self, start: Address, bytes: usize) {
        // SAFETY: the range is part of an arena, and the program has just freed it.
        unsafe { libc::madvise(start as *mut _, bytes, libc::MADV_DONTNEED) };
        self.give(start, bytes);
    }
}

fn map(hint: Address, bytes: usize) -> Option<Range<Address>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: without MAP_FIXED no existing mapping is touched, and the advice is for the new one.
    let start = unsafe {
        let start =
            libc::mmap(hint as *mut _, bytes + PAGE, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        if start == libc::MAP_FAILED {
            return None;
        }
        libc::madvise(start, bytes + PAGE, libc::MADV_NOHUGEPAGE);
        libc::madvise(start, bytes + PAGE, libc::MADV_DONTDUMP);
        (start as Address).next_multiple_of(PAGE)
    };
    Some(start..start + bytes)
}
