//! Sees libraries being unloaded, after which the addresses that were found in them are out of date.

use std::ffi::{c_int, c_void};

use super::real;
use crate::loader;
use crate::trampoline::{CallFrame, export};

export!("dlclose" => route);

extern "C-unwind" fn route(_: &CallFrame) -> usize {
    dlclose as *const () as usize
}

/// # Safety
/// As for the real `dlclose`.
unsafe extern "C-unwind" fn dlclose(handle: *mut c_void) -> c_int {
    loader::note_close();
    // SAFETY: the caller's promise.
    let result = unsafe { real::dlclose(handle) };
    // The library's destructors may have called hooks, and what those found is out of date too.
    loader::note_close();
    result
}
