//! Marks the moment that Python begins to shut down. After it, teardown frees every tensor, so the
//! last event says nothing about what the program still held.
//!
//! An `atexit` callback makes the mark. It is registered from a pending call, the one way to reach
//! the interpreter without taking the GIL. Only the stable C API is used, so any CPython 3 will do.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use once_cell::race::OnceBox;

use super::interpreter::{Interpreter, current, function};
use crate::{guard, loader, raw, recorder};

const LONGEST_MESSAGE: usize = 400;

static WATCHING: AtomicBool = AtomicBool::new(false);
/// The thread that is shutting Python down, once one is.
static CLOSING_THREAD: AtomicUsize = AtomicUsize::new(0);

type Object = usize;

struct Api {
    add_pending_call: extern "C" fn(extern "C-unwind" fn(usize) -> c_int, usize) -> c_int,
    import: extern "C-unwind" fn(*const c_char, Object, Object, Object, c_int) -> Object,
    new_function: extern "C-unwind" fn(&'static Method, Object, Object) -> Object,
    attribute: extern "C-unwind" fn(Object, *const c_char) -> Object,
    call: unsafe extern "C-unwind" fn(Object, ...) -> Object,
    system_value: extern "C" fn(*const c_char) -> Object,
    tuple_item: extern "C" fn(Object, isize) -> Object,
    utf8: extern "C" fn(Object) -> *const c_char,
    boolean: extern "C" fn(libc::c_long) -> Object,
    release: extern "C-unwind" fn(Object),
    error_matches: extern "C" fn(Object) -> c_int,
    clear_error: extern "C-unwind" fn(),
    /// The address of `PyExc_Exception`.
    exception_class: usize,
}

static API: OnceBox<Api> = OnceBox::new();

impl Api {
    fn find() -> Option<Self> {
        // SAFETY: each field has the documented signature of the function that fills it.
        unsafe {
            Some(Self {
                add_pending_call: function(c"Py_AddPendingCall")?,
                import: function(c"PyImport_ImportModuleLevel")?,
                new_function: function(c"PyCFunction_NewEx")?,
                attribute: function(c"PyObject_GetAttrString")?,
                call: function(c"PyObject_CallFunctionObjArgs")?,
                system_value: function(c"PySys_GetObject")?,
                tuple_item: function(c"PyTuple_GetItem")?,
                utf8: function(c"PyUnicode_AsUTF8")?,
                boolean: function(c"PyBool_FromLong")?,
                release: function(c"Py_DecRef")?,
                error_matches: function(c"PyErr_ExceptionMatches")?,
                clear_error: function(c"PyErr_Clear")?,
                exception_class: loader::first_definition(c"PyExc_Exception")?,
            })
        }
    }

    /// Uses a new reference and releases it. A null one means that an error is set.
    fn with<R>(&self, object: Object, work: impl FnOnce(Object) -> Option<R>) -> Option<R> {
        let result = work(Some(object).filter(|&object| object != 0)?);
        (self.release)(object);
        result
    }

    fn text(&self, object: Object) -> Option<Vec<u8>> {
        let text = (object != 0).then(|| (self.utf8)(object))?;
        // SAFETY: a result that is not null is a C string that lives as long as `object`.
        unsafe { text.as_ref().map(|text| CStr::from_ptr(text).to_bytes().to_vec()) }
    }
}

/// A `PyMethodDef`.
#[repr(C)]
struct Method {
    name: &'static u8,
    function: extern "C-unwind" fn(Object, Object) -> Object,
    flags: c_int,
    documentation: usize,
}

const METH_NOARGS: c_int = 4;
static AT_EXIT: Method =
    Method { name: &b"vramwhy_shutdown\0"[0], function: at_exit, flags: METH_NOARGS, documentation: 0 };

pub(super) fn watch(interpreter: &Interpreter) {
    let is_running = || (interpreter.is_initialized)() != 0 && (interpreter.is_finalizing)() == 0;
    if WATCHING.load(Ordering::Relaxed) || !is_running() || WATCHING.swap(true, Ordering::Relaxed) {
        return;
    }
    if let Ok(api) = API.get_or_try_init(|| Api::find().map(Box::new).ok_or(())) {
        (api.add_pending_call)(register, 0);
    }
}

/// Runs on the main thread with the GIL, between two instructions of the program.
extern "C-unwind" fn register(_: usize) -> c_int {
    let Some(api) = API.get() else { return 0 };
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
    let Some(api) = API.get() else { return 0 };
    let of_uncaught = |name: &CStr, attribute: &CStr, read: &dyn Fn(Object) -> Option<Vec<u8>>| {
        let object = Some((api.system_value)(name.as_ptr())).filter(|&object| object != 0);
        let text = object.and_then(|object| api.with((api.attribute)(object, attribute.as_ptr()), read));
        (api.clear_error)();
        text.unwrap_or_default()
    };
    let exception = of_uncaught(c"last_type", c"__name__", &|name| api.text(name));
    let message = of_uncaught(c"last_value", c"args", &|arguments| api.text((api.tuple_item)(arguments, 0)));
    // SAFETY: the call has no preconditions.
    CLOSING_THREAD.store(unsafe { libc::pthread_self() } as usize, Ordering::SeqCst);
    guard::protect(|| {
        recorder::if_recording(|recorder| recorder.python_shutdown(&exception, relevant(&message)))
    });
    guard::protect(|| crate::census::at_exit(!exception.is_empty()));
    (api.boolean)(0)
}

/// The first line of a message about memory or CUDA. Any other could hold the program's data.
fn relevant(message: &[u8]) -> &[u8] {
    let line = message.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let mentions =
        |word: &&str| line.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()));
    let is_relevant = ["memory", "cuda", "cublas", "cudnn", "nccl", "nvidia"].iter().any(mentions);
    if is_relevant { &line[..line.len().min(LONGEST_MESSAGE)] } else { b"" }
}

/// Whether another thread is about to free this thread's frames.
#[inline]
pub(super) fn threatens_this_thread() -> bool {
    let closing = CLOSING_THREAD.load(Ordering::SeqCst);
    // SAFETY: the call has no preconditions.
    closing != 0 && closing != unsafe { libc::pthread_self() } as usize
}

pub fn is_shutting_down() -> bool {
    CLOSING_THREAD.load(Ordering::SeqCst) != 0 || has_begun_to_finalize()
}

/// For when the callback never ran, as in a program that clears `atexit`.
#[inline]
pub fn has_begun_to_finalize() -> bool {
    current().is_some_and(|interpreter| (interpreter.is_finalizing)() != 0)
}

/// `multiprocessing` clears a forked child's `atexit` callbacks, so the child registers anew.
pub fn reset_after_fork() {
    WATCHING.store(false, Ordering::Relaxed);
    CLOSING_THREAD.store(0, Ordering::Relaxed);
}
