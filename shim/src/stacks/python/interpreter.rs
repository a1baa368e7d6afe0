//! Finds the process's CPython, to which the shim is not linked.

use std::ffi::{CStr, c_char, c_int};

use once_cell::race::OnceBox;

use super::layout::{Frames, Layout, Position};
use super::{code_generations, shutdown};
use crate::{loader, raw};

pub struct Interpreter {
    pub version: String,
    /// `None` for a build whose frames we cannot read.
    layout: Option<&'static Layout>,
    own_thread_state: extern "C" fn() -> usize,
    pub is_initialized: extern "C" fn() -> c_int,
    pub(super) is_finalizing: extern "C" fn() -> c_int,
}

static INTERPRETER: OnceBox<Interpreter> = OnceBox::new();

#[inline]
pub fn current() -> Option<&'static Interpreter> {
    INTERPRETER.get()
}

/// Looks for an interpreter if new libraries may have brought one.
pub fn attach(libraries_changed: bool) {
    if libraries_changed
        && current().is_none()
        && let Some(found) = Interpreter::find()
    {
        let _ = INTERPRETER.set(Box::new(found));
    }
}

/// # Safety
/// `F` must be the type of CPython's function `name`.
pub unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    loader::first_definition(name).map(|address| unsafe { raw::function(address) })
}

impl Interpreter {
    fn find() -> Option<Self> {
        let code_type = loader::first_definition(c"PyCode_Type")?;
        // SAFETY: these are the documented signatures, and none of these functions needs the GIL.
        unsafe {
            let banner = CStr::from_ptr(function::<extern "C" fn() -> *const c_char>(c"Py_GetVersion")?());
            let version = banner.to_string_lossy().split(' ').next()?.to_owned();
            let found = Self {
                layout: released_minor(&version).and_then(|minor| Layout::detect(minor, code_type)),
                version,
                own_thread_state: function(c"PyGILState_GetThisThreadState")?,
                is_initialized: function(c"Py_IsInitialized")?,
                is_finalizing: function(c"Py_IsFinalizing").or_else(|| function(c"_Py_IsFinalizing"))?,
            };
            loader::keep_loaded(code_type);
            if let Some(layout) = found.layout {
                code_generations::watch(layout, code_type);
            }
            Some(found)
        }
    }

    pub fn has_readable_frames(&self) -> bool {
        self.layout.is_some()
    }

    pub fn has_gil_and_known_layout(&self) -> bool {
        self.layout
            .is_some_and(|layout| !matches!(layout.position, Position::Pointer { copies: Some(_), .. }))
    }

    /// Must be called under the recorder's lock, which shutdown passes through before Python frees
    /// the states of threads that are still running.
    #[inline]
    pub(super) fn own_frames(&self) -> Option<Frames> {
        let layout = self.layout?;
        if shutdown::is_begun_by_another_thread() || (self.is_finalizing)() != 0 {
            return None;
        }
        let thread = (self.own_thread_state)();
        // SAFETY: that is this thread's own state, and the interpreter is not being torn down.
        (thread != 0).then(|| unsafe { layout.frames(thread) })
    }
}

/// The minor version of a Python 3 whose layout is final: not an alpha or a beta.
fn released_minor(version: &str) -> Option<u32> {
    let (minor, rest) = version.strip_prefix("3.")?.split_once('.')?;
    if rest.contains(['a', 'b']) { None } else { minor.parse().ok() }
}
