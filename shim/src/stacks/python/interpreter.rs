//! Finds the process's CPython, to which the shim is not linked.

use std::ffi::{CStr, c_char, c_int};

use once_cell::race::OnceBox;

use super::layout::{Frames, Layout, Position};
use super::{code_generations, shutdown};
use crate::cpython::function;
use crate::loader;

pub struct Interpreter {
    pub version: String,
    /// `None` for a build whose frames we cannot read.
    layout: Option<&'static Layout>,
    own_thread_state: unsafe extern "C" fn() -> usize,
    is_initialized: unsafe extern "C" fn() -> c_int,
    is_finalizing: unsafe extern "C" fn() -> c_int,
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

pub fn is_shutting_down() -> bool {
    shutdown::has_begun() || has_begun_to_finalize()
}

/// For when our `atexit` callback never ran, as in a program that clears them all.
#[inline]
pub fn has_begun_to_finalize() -> bool {
    current().is_some_and(Interpreter::is_finalizing)
}

impl Interpreter {
    fn find() -> Option<Self> {
        let code_type = loader::first_definition(c"PyCode_Type")?;
        // SAFETY: these are the documented signatures, and none of these functions needs the GIL.
        unsafe {
            let get_version: unsafe extern "C" fn() -> *const c_char = function(c"Py_GetVersion")?;
            let banner = CStr::from_ptr(get_version());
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

    pub fn is_initialized(&self) -> bool {
        // SAFETY: it may be called at any time, without the GIL, and its library is kept loaded.
        unsafe { (self.is_initialized)() != 0 }
    }

    #[inline]
    fn is_finalizing(&self) -> bool {
        // SAFETY: as above.
        unsafe { (self.is_finalizing)() != 0 }
    }

    pub fn has_readable_frames(&self) -> bool {
        self.layout.is_some()
    }

    pub fn has_gil_and_known_layout(&self) -> bool {
        self.layout
            .is_some_and(|layout| !matches!(layout.position, Position::Pointer { copies: Some(_), .. }))
    }

    /// # Safety
    /// The result must be used only while the recorder's lock is held. Shutdown passes through that lock
    /// before Python frees the states of threads that are still running.
    #[inline]
    pub(super) unsafe fn own_frames(&self) -> Option<Frames> {
        let layout = self.layout?;
        if shutdown::is_begun_by_another_thread() || self.is_finalizing() {
            return None;
        }
        // SAFETY: it needs no GIL, and the interpreter is not being torn down.
        let thread = unsafe { (self.own_thread_state)() };
        if thread == 0 {
            return None;
        }
        // SAFETY: that is this thread's own state, and the rest is the caller's promise.
        Some(unsafe { layout.frames(thread) })
    }
}

/// The minor version of a Python 3 whose layout is final: not an alpha or a beta.
fn released_minor(version: &str) -> Option<u32> {
    let (minor, rest) = version.strip_prefix("3.")?.split_once('.')?;
    if rest.contains(['a', 'b']) { None } else { minor.parse().ok() }
}
