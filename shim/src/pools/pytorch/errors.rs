//! Sees PyTorch turn a C++ error into a Python exception.
//!
//! That is the first moment after a failed allocation at which the GIL is surely held. Taking it any
//! sooner could deadlock with a lock that the allocating code holds. An export cannot catch the call,
//! since many builds of Python define it in the executable, so PyTorch's import of it is redirected.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::python_callbacks::api::Object;
use crate::{census, guard, loader, raw};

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
        // SAFETY: `set_error` has the signature of the function that it replaces, and calls that.
        let redirect = || unsafe { object.redirect_import(SET_ERROR, set_error as *const () as usize) };
        (object.soname() == Some(BINDINGS)).then(redirect)
    });
}

// Python may end a daemon thread from inside the real function, by unwinding.
extern "C-unwind" fn set_error(class: Object, message: *const c_char) {
    // The class does not tell: TorchScript raises a RuntimeError that quotes the allocator's message.
    // SAFETY: the caller passes a C string.
    if unsafe { !libc::strstr(message, c"out of memory".as_ptr()).is_null() } {
        guard::protect(census::raising);
    }
    // SAFETY: that is the signature of PyErr_SetString, and `watch` stored it before installing us.
    let real = unsafe {
        raw::function::<extern "C-unwind" fn(Object, *const c_char)>(REAL_SET_ERROR.load(Ordering::SeqCst))
    };
    real(class, message);
}
