//! Records the exit status, so that a recording with none tells of a crash or a kill.

use std::ffi::{c_int, c_void};

use crate::interpose::Frame;
use crate::recorder;

unsafe extern "C" {
    safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    /// What `at_quick_exit` calls. Unlike that, its handlers are told the status.
    safe fn __cxa_at_quick_exit(handler: extern "C" fn(*mut c_void, c_int), library: *mut c_void) -> c_int;
}

/// `exit` reaches `_exit` inside libc, where no export can follow, so it needs a handler. One that is
/// registered at load runs after the program's own and after every library's destructors, so a crash
/// in those is not taken for a clean exit.
pub fn watch() {
    extern "C" fn exiting(status: c_int, _: *mut c_void) {
        recorder::record_exit(status as u8 as u32);
    }
    extern "C" fn exiting_quickly(argument: *mut c_void, status: c_int) {
        exiting(status, argument);
    }
    on_exit(exiting, std::ptr::null_mut());
    __cxa_at_quick_exit(exiting_quickly, std::ptr::null_mut());
}

pub fn immediate(frame: &Frame) {
    recorder::record_exit(frame.register(0) as u8 as u32);
}
