//! Tells a code object from an earlier one at the same address.
//!
//! Nothing inside the object can: its name and line table may reuse addresses too, and comparing
//! their contents on each allocation would cost more than all the rest. So the code type's
//! destructor is wrapped, and counts its calls by address. Addresses that share a counter only make
//! each other be read again.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use super::layout::Layout;
use crate::raw;

const COUNTERS: usize = 1 << 14;

static GENERATIONS: [AtomicU32; COUNTERS] = [const { AtomicU32::new(0) }; COUNTERS];
static TOTAL: AtomicU32 = AtomicU32::new(0);
static REAL_DESTRUCTOR: AtomicUsize = AtomicUsize::new(0);

#[inline]
fn counter(code: usize) -> &'static AtomicU32 {
    &GENERATIONS[(code >> 4 ^ code >> 18) % COUNTERS]
}

/// A number that differs between code objects that have had the address `code`.
#[inline]
pub fn of(code: usize) -> u64 {
    counter(code).load(Ordering::Relaxed).into()
}

/// A number that changes whenever any code object is destroyed.
#[inline]
pub fn total() -> u64 {
    TOTAL.load(Ordering::Relaxed).into()
}

/// Python may end a daemon thread from inside a destructor, by unwinding.
///
/// # Safety
/// As for the `tp_dealloc` of code objects.
unsafe extern "C-unwind" fn destroy(code: usize) {
    counter(code).fetch_add(1, Ordering::Relaxed);
    TOTAL.fetch_add(1, Ordering::Relaxed);
    // SAFETY: that is the signature of tp_dealloc, and `watch` stored it before installing us.
    unsafe {
        raw::function::<unsafe extern "C-unwind" fn(usize)>(REAL_DESTRUCTOR.load(Ordering::Acquire))(code)
    }
}

/// # Safety
/// `code_type` must be the address of `PyCode_Type`, in an interpreter with `layout`.
pub unsafe fn watch(layout: &Layout, code_type: usize) {
    // SAFETY: tp_dealloc is an aligned, writable word four words after the header. Other threads
    // only read it, and either value is right for them.
    let slot = unsafe { AtomicUsize::from_ptr((code_type + layout.header + 32) as *mut usize) };
    let _ = REAL_DESTRUCTOR.compare_exchange(
        0,
        slot.load(Ordering::Acquire),
        Ordering::AcqRel,
        Ordering::Acquire,
    );
    let real = REAL_DESTRUCTOR.load(Ordering::Acquire);
    let _ = slot.compare_exchange(real, destroy as *const () as usize, Ordering::AcqRel, Ordering::Acquire);
}
