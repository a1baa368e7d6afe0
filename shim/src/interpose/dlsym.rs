//! The `dlsym` route. A lookup on a handle ignores preloaded exports, so its result is replaced here.

use std::ffi::{CStr, c_char, c_void};

use super::{Frame, exports, observed, table, thunks, variables};
use crate::guard::preserving_errno;
use crate::{loader, raw};

type Dlsym = extern "C" fn(*mut c_void, *const c_char) -> usize;

/// The next `dlsym`, called from here: `RTLD_NEXT` therefore means "after the shim".
pub fn real(handle: *mut c_void, name: &CStr) -> usize {
    // SAFETY: that is the signature of dlsym.
    let found = unsafe { raw::function::<Dlsym>(observed::real_dlsym()) }(handle, name.as_ptr());
    // As a tail call it would take our caller, who may be the program, for the origin.
    std::hint::black_box(found)
}

/// Chooses who answers a `dlsym`. Nearly every lookup goes to the real one by a jump, because
/// `RTLD_NEXT` and `RTLD_DEFAULT` depend on the caller's address. This path never allocates, since
/// allocators call `dlsym` before they work.
pub fn route(frame: &Frame) -> Option<usize> {
    let (handle, name) = (frame.register(0) as *mut c_void, frame.register(1) as *const c_char);
    // SAFETY: dlsym's caller passes a C string.
    let name = unsafe { CStr::from_ptr(name.as_ref()?) };
    table::by_symbol(name)?;
    // An interposer that asks for the next definition is either above us or below us already.
    if handle == libc::RTLD_NEXT && !ours_is_next(name, frame.return_address) {
        return None;
    }
    Some(substitute_entry as *const () as usize)
}

fn ours_is_next(name: &CStr, caller: usize) -> bool {
    let mut past_caller = false;
    let next_is_ours = loader::find(|object| {
        let answer = (past_caller && object.symbol(name, None).is_some()).then(|| object.is_ours());
        past_caller |= object.contains(caller);
        answer
    });
    next_is_ours == Some(true)
}

/// Adds the caller's address to dlsym's two arguments.
#[unsafe(naked)]
extern "C" fn substitute_entry() {
    std::arch::naked_asm!("mov rdx, [rsp]", "jmp {}", sym substitute)
}

/// The last loader call made here always has the outcome that the caller is given, so `dlerror`
/// is set exactly when the result is null.
extern "C" fn substitute(handle: *mut c_void, name: *const c_char, caller: usize) -> usize {
    // SAFETY: `route` has read this C string already.
    let name = unsafe { CStr::from_ptr(name) };
    preserving_errno(|| variables::rebind(caller, name));
    let mut found = real(handle, name);
    if loader::is_our_address(found) {
        found = next_or_error(name);
    }
    if found == 0 && handle == libc::RTLD_DEFAULT {
        found = preserving_errno(|| exports::in_scope_of(caller, name, None))
            .unwrap_or_else(|| next_or_error(name));
    }
    table::by_symbol(name).map_or(found, |hook| thunks::wrap(hook, found))
}

/// Before glibc 2.24 a miss with `RTLD_NEXT` sets no error, and a caller that asks only `dlerror`
/// would go on to call null. There, a lookup that cannot succeed sets one.
fn next_or_error(name: &CStr) -> usize {
    let found = real(libc::RTLD_NEXT, name);
    if found != 0 {
        return found;
    }
    // SAFETY: the call has no preconditions. The error that it takes is made again below.
    if preserving_errno(|| unsafe { libc::dlerror() }).is_null() {
        // SAFETY: both names are C strings.
        unsafe { libc::dlvsym(libc::RTLD_DEFAULT, name.as_ptr(), c"any".as_ptr()) };
        return 0;
    }
    real(libc::RTLD_NEXT, name)
}
