//! Functions that the shim looks at only when one library calls them.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{loader, raw};

pub struct Import {
    pub name: &'static CStr,
    /// Where the replacement finds the function that it stands for.
    pub real: &'static AtomicUsize,
    pub replacement: *const (),
}

/// An [`Import`] whose calls are shown to `$observer` on their way to the real function.
macro_rules! observed_import {
    ($name:literal => $observer:path) => {{
        use std::sync::atomic::{AtomicUsize, Ordering};

        static REAL: AtomicUsize = AtomicUsize::new(0);

        extern "C-unwind" fn route(frame: &$crate::trampoline::CallFrame) -> usize {
            $observer(frame);
            REAL.load(Ordering::SeqCst)
        }

        $crate::trampoline::routed_function!(stub => route);

        $crate::trampoline::Import { name: $name, real: &REAL, replacement: stub as *const () }
    }};
}
pub(crate) use observed_import;

/// Sends the calls of the library with this soname to the replacements.
///
/// A process may have two CUDA runtimes, and only an import that the loader has bound says which one is
/// meant. Any other is left alone. Python has them all bound when it loads a library.
///
/// # Safety
/// Each replacement must be able to stand in for its function, for the life of the process.
pub unsafe fn redirect(soname: &CStr, imports: &[Import]) {
    loader::find(|object| {
        if object.soname() != Some(soname) {
            return None;
        }
        for import in imports {
            let Some(slot) = object.import_slot(import.name) else { continue };
            // SAFETY: the slot is a word of the loaded object.
            let bound: usize = unsafe { raw::read(slot, 0) };
            if bound != 0 && bound != import.replacement as usize && !object.contains(bound) {
                import.real.store(bound, Ordering::SeqCst);
                // SAFETY: the caller's promise.
                unsafe { object.redirect_import(import.name, import.replacement as usize) };
            }
        }
        Some(())
    });
}
