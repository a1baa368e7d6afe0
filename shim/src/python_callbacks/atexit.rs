//! Marks the moment that Python begins to shut down. After it, teardown frees every tensor, so the
//! last event says nothing about what the program still held.
//!
//! An `atexit` callback makes the mark. It is registered on a [`super::pending_call`].
//! Only the stable C API is used, so any CPython 3 will do.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicBool, Ordering};

use super::api::{Api, Method, Object};
use crate::stacks::python;
use crate::{guard, raw, recorder};

const LONGEST_MESSAGE: usize = 400;

static WATCHING: AtomicBool = AtomicBool::new(false);

const METH_NOARGS: c_int = 4;
static AT_EXIT: Method =
    Method { name: &b"vramwhy_shutdown\0"[0], function: at_exit, flags: METH_NOARGS, documentation: 0 };

/// Registers the callback, once. Returns -1 if an exception is left set for the program.
pub(super) fn register(api: &Api) -> c_int {
    if WATCHING.swap(true, Ordering::Relaxed) {
        return 0;
    }
    let registered = api.with((api.import)(c"atexit".as_ptr(), 0, 0, 0, 0), |module| {
        api.with((api.attribute)(module, c"register".as_ptr()), |register| {
            api.with((api.new_function)(&AT_EXIT, 0, 0), |callback| {
                // SAFETY: the arguments are live objects, and the list ends with null.
                api.with(unsafe { (api.call)(register, callback, 0usize) }, |_| Some(()))
            })
        })
    });
    if registered.is_none() {
        // SAFETY: that variable holds a pointer to the class.
        if (api.error_matches)(unsafe { raw::read(api.exception_class, 0) }) == 0 {
            // A KeyboardInterrupt that arrived just now belongs to the program.
            return -1;
        }
        (api.clear_error)();
    }
    0
}

extern "C-unwind" fn at_exit(_: Object, _: Object) -> Object {
    let Some(api) = Api::get() else { return 0 };
    let of_uncaught = |name: &CStr, attribute: &CStr, read: &dyn Fn(Object) -> Option<Vec<u8>>| {
        let object = Some((api.system_value)(name.as_ptr())).filter(|&object| object != 0);
        let text = object.and_then(|object| api.with((api.attribute)(object, attribute.as_ptr()), read));
        (api.clear_error)();
        text.unwrap_or_default()
    };
    let exception = of_uncaught(c"last_type", c"__name__", &|name| api.text(name));
    let message = of_uncaught(c"last_value", c"args", &|arguments| api.text((api.tuple_item)(arguments, 0)));
    super::pending_call::read_rank(api);
    python::begin_shutdown_on_this_thread();
    guard::protect(|| {
        recorder::if_recording(|recorder| recorder.python_shutdown(&exception, &relevant(&message)))
    });
    guard::protect(|| crate::census::at_exit(!exception.is_empty()));
    (api.boolean)(0)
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
    WATCHING.store(false, Ordering::Relaxed);
}
