//! Runs our code inside the program's call: with no panic, no changed `errno`, and no re-entry.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::global::stop_after_panic;
use crate::guard::{is_disabled, preserving_errno, without_cancellation};

thread_local! {
    // Every thread-local in this crate is const and has no destructor, because hooks also run
    // while a thread is being torn down.
    static BUSY: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, unless recording is off or this thread is in our code already (through a signal
/// handler, or a driver query that came back to a hook). `work` must not make the program's own
/// call: a C++ exception cannot pass through here.
#[inline]
pub fn protect<R>(work: impl FnOnce() -> R) -> Option<R> {
    protect_without_system_calls(|| without_cancellation(work))
}

/// As [`protect`], for the path that each tensor takes. Any rare part of `work` that calls the
/// system must itself be run [`without_cancellation`].
#[inline]
pub fn protect_without_system_calls<R>(work: impl FnOnce() -> R) -> Option<R> {
    if is_disabled() || BUSY.replace(true) {
        return None;
    }
    let result = preserving_errno(|| match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => Some(result),
        Err(_) => {
            without_cancellation(stop_after_panic);
            None
        }
    });
    BUSY.set(false);
    result
}
