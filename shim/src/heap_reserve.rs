//! Rust aborts the process when `malloc` fails, although the program may be about to recover. So a
//! reserve lets the hook in progress finish, and the recorder then stops.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// It is only address space until it is used.
const RESERVE_SIZE: usize = 4 << 20;

struct Reserve(UnsafeCell<[u8; RESERVE_SIZE]>);

// SAFETY: each part is handed out once, to one owner.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve(UnsafeCell::new([0; RESERVE_SIZE]));
static TAKEN: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn ran_out() -> bool {
    TAKEN.load(Relaxed) != 0
}

#[cold]
fn take_from_reserve(layout: Layout) -> *mut u8 {
    let padded = layout.size() + layout.align();
    let after = |taken: usize| taken.checked_add(padded).filter(|&end| end <= RESERVE_SIZE);
    TAKEN.fetch_update(Relaxed, Relaxed, after).map_or(std::ptr::null_mut(), |taken| {
        let start = RESERVE.0.get().cast::<u8>().wrapping_add(taken);
        start.map_addr(|address| address.next_multiple_of(layout.align()))
    })
}

#[inline]
fn is_from_reserve(block: *mut u8) -> bool {
    block.addr().wrapping_sub(RESERVE.0.get().addr()) < RESERVE_SIZE
}

struct WithReserve;

#[global_allocator]
static HEAP: WithReserve = WithReserve;

// SAFETY: blocks are the system's, or parts of the reserve that are aligned and never reused.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { take_from_reserve(layout) } else { block }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !is_from_reserve(block) {
            // SAFETY: the caller's promise, and the block is the system's.
            unsafe { System.dealloc(block, layout) }
        }
    }
}
