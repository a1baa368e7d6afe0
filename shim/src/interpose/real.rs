//! The `dlsym` and the `dlclose` that ours hide.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::raw;
use crate::trampoline::NextDefinition;

pub static DLSYM: NextDefinition = NextDefinition::new(c"dlsym");
static DLCLOSE: NextDefinition = NextDefinition::new(c"dlclose");

/// The call is made from here, so `RTLD_NEXT` means "after the shim".
///
/// # Safety
/// `handle` must be one that `dlsym` accepts.
pub unsafe fn dlsym(handle: *mut c_void, name: &CStr) -> usize {
    type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;
    // SAFETY: that is its signature, and the handle is the caller's promise.
    let found = unsafe { raw::function::<Dlsym>(DLSYM.address())(handle, name.as_ptr()) };
    // After a tail call, dlsym would take our caller, who may be the program, for its own.
    std::hint::black_box(found)
}

/// # Safety
/// `handle` must be one that `dlclose` accepts.
pub unsafe fn dlclose(handle: *mut c_void) -> c_int {
    type Dlclose = unsafe extern "C-unwind" fn(*mut c_void) -> c_int;
    // SAFETY: that is its signature, and the handle is the caller's promise.
    unsafe { raw::function::<Dlclose>(DLCLOSE.address())(handle) }
}
