//! Sees PyTorch turn a C++ error into a Python exception.
//!
//! That is the first moment after a failed allocation at which the GIL is surely held. Taking it any
//! sooner could deadlock with a lock that the allocating code holds. An export cannot catch the call,
//! since many builds of Python define it in the executable, so PyTorch's import of it is redirected.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::cpython::Object;
use crate::{census, loader, raw, recorder};

const BINDINGS: &CStr = c"libtorch_python.so";
const SET_ERROR: &CStr = c"PyErr_SetString";

static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
static REAL_SET_ERROR: AtomicUsize = AtomicUsize::new(0);

/// To be called once PyTorch is in use. Only the first call does anything.
pub fn watch() {
    if HAS_LOOKED.swap(true, Ordering::Relaxed) || census::is_turned_off() {
        return;
    }
    let Some(real) = loader::first_definition(SET_ERROR) else { return };
    REAL_SET_ERROR.store(real, Ordering::SeqCst);
    census::prepare();
    loader::find(|object| {
        if object.soname() != Some(BINDINGS) {
            return None;
        }
        // SAFETY: `set_error` has the signature of the function that it replaces, and calls that.
        unsafe { object.redirect_import(SET_ERROR, set_error as *const () as usize) };
        Some(())
    });
}

fn mentions(message: &CStr, text: &CStr) -> bool {
    // SAFETY: both are C strings.
    unsafe { !libc::strstr(message.as_ptr(), text.as_ptr()).is_null() }
}

/// Whether this is the message of the allocator's assertion that NVML has answered.
pub fn is_nvml_assertion(message: &CStr) -> bool {
    mentions(message, c"NVML_SUCCESS ==") && mentions(message, c"CUDACachingAllocator.cpp")
}

/// Python may end a daemon thread from inside the real function, by unwinding.
///
/// # Safety
/// As for `PyErr_SetString`: the GIL must be held, and `message` must be a C string.
unsafe extern "C-unwind" fn set_error(class: Object, message: *const c_char) {
    type SetError = unsafe extern "C-unwind" fn(Object, *const c_char);
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(message) };
    // The class does not tell: TorchScript raises a RuntimeError that quotes the allocator's message.
    if mentions(text, c"out of memory") || is_nvml_assertion(text) {
        // SAFETY: the caller's promise.
        recorder::protect(|| unsafe { census::on_raise() });
    }
    // SAFETY: `watch` stored the real function before installing us, and it gets our caller's arguments.
    unsafe { raw::function::<SetError>(REAL_SET_ERROR.load(Ordering::SeqCst))(class, message) }
}
