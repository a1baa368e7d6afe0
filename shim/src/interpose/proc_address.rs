//! The `cuGetProcAddress` route, which every recent runtime and most libraries take.

use std::ffi::{CStr, c_char};

use super::thunks;
use crate::cuda::{abi, query};
use crate::hooks::{Call, Hook};

/// The release of the newest headers that the table was checked against.
const NEWEST_KNOWN_VERSION: u32 = 13_050;

/// Replaces the pointer that the driver gave with a thunk, if its function is among `hooks`.
///
/// # Safety
/// `call` must be a successful `cuGetProcAddress(name, &pointer, version, flags, ...)`, and `hooks` the
/// table.
pub unsafe fn substitute(call: &Call<'_>, hooks: &[Hook]) {
    let name = call.argument(0) as *const c_char;
    let result = call.argument(1) as *mut usize;
    if name.is_null() || result.is_null() {
        return;
    }
    // SAFETY: the driver has just read this name.
    let name = unsafe { CStr::from_ptr(name) };
    // SAFETY: the driver has just written this pointer.
    let target = unsafe { result.read_unaligned() };
    let version = call.argument(2) as u32;
    let per_thread = call.argument(3) & abi::PROC_ADDRESS_PER_THREAD != 0;
    let Some(hook) = variant(hooks, name, version, per_thread) else { return };
    // A later release may answer with a variant whose arguments we would misread.
    if version > NEWEST_KNOWN_VERSION && query::export(hooks[hook].symbol) != Some(target) {
        return;
    }
    // SAFETY: as above, and the target is the variant that the driver gives for this request.
    unsafe { result.write_unaligned(thunks::wrap(hook, target)) };
}

/// The variant that `cuGetProcAddress` gives: the newest at or before `version`, and the
/// per-thread form if that was asked for and exists.
fn variant(hooks: &[Hook], name: &CStr, version: u32, per_thread: bool) -> Option<usize> {
    let offered = |hook: &Hook| (1..=version).contains(&hook.since) && (per_thread || !hook.is_per_thread());
    let variants =
        hooks.iter().enumerate().filter(|(_, hook)| hook.name() == name.to_bytes() && offered(hook));
    variants.max_by_key(|(_, hook)| (hook.is_per_thread(), hook.since)).map(|(index, _)| index)
}
