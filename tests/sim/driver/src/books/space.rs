//! Device addresses. They are host memory that costs nothing until it is written, mapped once so that
//! an allocation needs no system call.

use std::ops::Range;

use simgpu_common::abi::Address;
use simgpu_common::settings::SETTINGS;
use simgpu_common::status::{OUT_OF_MEMORY, Result};

use super::ranges::FreeRanges;
use super::{PAGE, round_up};

/// Each of PyTorch's expandable segments reserves more addresses than the card has bytes.
const MOST_BYTES: usize = 16 << 40;

#[derive(Default)]
pub struct AddressSpace {
    is_mapped: bool,
    free: FreeRanges,
}

impl AddressSpace {
    /// Whole pages, at least `bytes` long. On Linux a new allocation mostly lies below the one before.
    pub fn take(&mut self, bytes: usize) -> Result<Address> {
        if SETTINGS.addresses_rise {
            return self.reserve(bytes);
        }
        self.free_ranges()?.take_from_top(round_up(bytes, PAGE)?).ok_or(OUT_OF_MEMORY)
    }

    /// As `take`, for a range to map memory in. Real drivers give these rising addresses.
    pub fn reserve(&mut self, bytes: usize) -> Result<Address> {
        self.free_ranges()?.take(round_up(bytes, PAGE)?).ok_or(OUT_OF_MEMORY)
    }

    fn free_ranges(&mut self) -> Result<&mut FreeRanges> {
        if !self.is_mapped {
            let extent = (0..14).find_map(|halvings| map(MOST_BYTES >> halvings)).ok_or(OUT_OF_MEMORY)?;
            self.free.give(extent.start, extent.len());
            self.is_mapped = true;
        }
        Ok(&mut self.free)
    }

    pub fn give(&mut self, start: Address, bytes: usize) {
        self.free.give(start, bytes.next_multiple_of(PAGE));
    }

    /// As `give`, for memory that the program may have filled.
    pub fn discard(&mut self, start: Address, bytes: usize) {
        // SAFETY: the range is part of our mapping, and the program has just freed it.
        unsafe { libc::madvise(start as *mut _, bytes, libc::MADV_DONTNEED) };
        self.give(start, bytes);
    }
}

fn map(bytes: usize) -> Option<Range<Address>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: without MAP_FIXED no existing mapping is touched, and the advice is for the new one.
    let start = unsafe {
        let start =
            libc::mmap(std::ptr::null_mut(), bytes + PAGE, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        if start == libc::MAP_FAILED {
            return None;
        }
        libc::madvise(start, bytes + PAGE, libc::MADV_NOHUGEPAGE);
        libc::madvise(start, bytes + PAGE, libc::MADV_DONTDUMP);
        (start as Address).next_multiple_of(PAGE)
    };
    Some(start..start + bytes)
}
