//! The `cuGetProcAddress` route, which every recent runtime and most libraries take.

use std::ffi::{CStr, c_char};

use super::{table, thunks};
use crate::cuda::query;
use crate::hooks::Call;
use crate::raw;

/// The release of the newest headers that the table was checked against.
const NEWEST_KNOWN_VERSION: u32 = 13_050;
const PER_THREAD_STREAM_FLAG: usize = 2;

/// After a successful `cuGetProcAddress(name, &pointer, version, flags, ...)`.
pub fn substitute(call: &Call<'_>) {
    let (name, result) = (call.argument(0) as *const c_char, call.argument(1));
    if name.is_null() || result == 0 {
        return;
    }
    // SAFETY: the driver has just read this name and written this pointer.
    let (name, target) = unsafe { (CStr::from_ptr(name), raw::read::<usize>(result, 0)) };
    let (version, per_thread) = (call.argument(2) as u32, call.argument(3) & PER_THREAD_STREAM_FLAG != 0);
    let Some(hook) = table::by_request(name, version, per_thread) else { return };
    // A later release may answer with a variant whose arguments we would misread.
    if version > NEWEST_KNOWN_VERSION && query::export(table::HOOKS[hook].symbol) != Some(target) {
        return;
    }
    // SAFETY: as above.
    unsafe { (result as *mut usize).write_unaligned(thunks::wrap(hook, target)) };
}
