//! Some libraries load the driver themselves, into global variables that have the functions' names.
//! The loader binds such a variable to our export, and the library's store would then hit our code.

use std::ffi::CStr;

use crate::loader;

/// To be called when the code at `caller` looks `name` up, and so before it stores the answer.
pub fn rebind(caller: usize, name: &CStr) {
    loader::find(|object| {
        if !object.contains(caller) {
            return None;
        }
        if object.has_variable(name) || object.has_variable(c"cuInit") {
            // SAFETY: the object's code is running, so the loader has finished with it.
            unsafe { object.rebind_own_variables(loader::is_our_address) };
        }
        Some(())
    });
}
