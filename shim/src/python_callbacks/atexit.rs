//! Records the moment that Python begins to shut down. After it, teardown frees every tensor, so the
//! last event says nothing about what the program still held.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicBool, Ordering};

use super::api::{Api, Method};
use super::rank;
use crate::cpython::{Object, non_null};
use crate::stacks::python;
use crate::{census, raw, recorder};

const LONGEST_MESSAGE: usize = 400;

static IS_REGISTERED: AtomicBool = AtomicBool::new(false);

const METH_NOARGS: c_int = 4;
static AT_EXIT: Method =
    Method { name: &b"vramwhy_shutdown\0"[0], function: at_exit, flags: METH_NOARGS, documentation: 0 };

/// Registers the callback, once. Returns -1 if an exception is left set for the program.
///
/// # Safety
/// The GIL must be held.
pub unsafe fn register(api: &Api) -> c_int {
    if IS_REGISTERED.swap(true, Ordering::Relaxed) {
        return 0;
    }
    // SAFETY: the caller's promise. Each call gives a new reference, and the list of arguments ends
    // with null.
    let registered = unsafe {
        api.with((api.PyImport_ImportModuleLevel)(c"atexit".as_ptr(), 0, 0, 0, 0), |module| {
            api.with_attribute(module, c"register", |register| {
                api.with((api.PyCFunction_NewEx)(&AT_EXIT, 0, 0), |callback| {
                    api.with((api.PyObject_CallFunctionObjArgs)(register, callback, 0usize), |_| Some(()))
                })
            })
        })
    };
    if registered.is_none() {
        // SAFETY: the caller's promise. That variable holds a pointer to the class.
        unsafe {
            if (api.PyErr_ExceptionMatches)(raw::read(api.PyExc_Exception, 0)) == 0 {
                // A KeyboardInterrupt that arrived just now belongs to the program.
                return -1;
            }
            (api.PyErr_Clear)();
        }
    }
    0
}

/// # Safety
/// The GIL must be held.
unsafe extern "C-unwind" fn at_exit(_: Object, _: Object) -> Object {
    let Some(api) = Api::get() else { return 0 };
    // SAFETY: the caller's promise, for each call here.
    unsafe {
        let exception = from_sys(api, c"last_type", c"__name__", |name| api.text(name));
        let message =
            from_sys(api, c"last_value", c"args", |arguments| api.text((api.PyTuple_GetItem)(arguments, 0)));
        rank::record(api);
        python::begin_shutdown_on_this_thread();
        recorder::protect(|| {
            recorder::if_recording(|recorder| recorder.python_shutdown(&exception, &relevant(&message)))
        });
        recorder::protect(|| census::on_exit(!exception.is_empty()));
        (api.PyBool_FromLong)(0)
    }
}

/// What `read` makes of `sys.<name>.<attribute>`, or nothing. It leaves no error set.
///
/// # Safety
/// The GIL must be held.
unsafe fn from_sys(
    api: &Api,
    name: &CStr,
    attribute: &CStr,
    read: impl FnOnce(Object) -> Option<Vec<u8>>,
) -> Vec<u8> {
    // SAFETY: the caller's promise, and `sys` keeps the object alive.
    unsafe {
        let object = non_null((api.PySys_GetObject)(name.as_ptr()));
        let text = object.and_then(|object| api.with_attribute(object, attribute, read));
        (api.PyErr_Clear)();
        text.unwrap_or_default()
    }
}

/// The first line of a message about memory or CUDA. Any other could hold the program's data.
fn relevant(message: &[u8]) -> Vec<u8> {
    let line = message.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let mentions =
        |word: &&str| line.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()));
    let is_relevant = ["memory", "cuda", "cublas", "cudnn", "nccl", "nvidia", "gloo"].iter().any(mentions);
    let mut kept = if is_relevant { vramwhy_format::mask_text(line) } else { Vec::new() };
    kept.truncate(LONGEST_MESSAGE);
    kept
}

/// `multiprocessing` clears a forked child's `atexit` callbacks, so the child registers anew.
pub fn reset_after_fork() {
    IS_REGISTERED.store(false, Ordering::Relaxed);
}
