//! Reads the process's rank again, since launchers set it late. While we hold the GIL no Python thread
//! can be in `setenv`, which may free the table that `getenv` is reading.

use std::ffi::CStr;

use vramwhy_format::fact;

use super::api::Api;
use crate::cpython::{Object, non_null};
use crate::recorder;

/// # Safety
/// The GIL must be held.
pub unsafe fn record(api: &Api) {
    // SAFETY: the caller's promise.
    let index = unsafe { spawn_index(api) }.map(|index| index.to_string());
    // SAFETY: the caller's promise.
    unsafe { (api.PyErr_Clear)() };
    recorder::protect(|| {
        recorder::if_recording(|recorder| {
            recorder.reread_settings();
            if let Some(index) = &index {
                recorder.fact(fact::SPAWN_INDEX, index.as_bytes());
            }
        })
    });
}

/// `torch.multiprocessing.spawn` gives a rank only as the second argument of its process's target.
///
/// # Safety
/// The GIL must be held.
unsafe fn spawn_index(api: &Api) -> Option<u32> {
    // SAFETY: the caller's promise. Each object is kept alive by the one that it was found in.
    unsafe {
        // Looking in dictionaries runs none of the program's code.
        let item = |dict: Object, key: &CStr| non_null((api.PyDict_GetItemString)(dict, key.as_ptr()));
        let member =
            |object: Object, name: &CStr| api.with_attribute(object, c"__dict__", |dict| item(dict, name));
        let modules = non_null((api.PySys_GetObject)(c"modules".as_ptr()))?;
        let wrapper = member(item(modules, c"torch.multiprocessing.spawn")?, c"_wrap")?;
        let process = member(item(modules, c"multiprocessing.process")?, c"_current_process")?;
        if member(process, c"_target")? != wrapper {
            return None;
        }
        let index = non_null((api.PyTuple_GetItem)(member(process, c"_args")?, 1))?;
        (api.PyLong_AsLong)(index).try_into().ok()
    }
}
