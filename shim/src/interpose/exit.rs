//! Records the exit status, so that a recording with none tells of a crash or a kill.

use std::ffi::{c_int, c_void};

use crate::recorder;
use crate::trampoline::{CallFrame, NextDefinition, export};

unsafe extern "C" {
    safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    /// What `at_quick_exit` calls. Unlike that, its handlers are told the status.
    safe fn __cxa_at_quick_exit(handler: extern "C" fn(*mut c_void, c_int), library: *mut c_void) -> c_int;
}

static REAL: [NextDefinition; 2] = [NextDefinition::new(c"_exit"), NextDefinition::new(c"_Exit")];

export!("_exit" => route::<0>);
export!("_Exit" => route::<1>);

extern "C-unwind" fn route<const INDEX: usize>(frame: &CallFrame) -> usize {
    record(frame.registers[0] as c_int);
    REAL[INDEX].address()
}

/// Safe in a signal handler and after `vfork`: it does not allocate, and its waits are bounded.
fn record(status: c_int) {
    if recorder::is_own_recording() {
        recorder::protect(|| recorder::end(status as u8 as u32));
    }
}

/// To be called at load.
pub fn watch() {
    extern "C" fn exiting(status: c_int, _: *mut c_void) {
        record(status);
    }
    extern "C" fn exiting_quickly(_: *mut c_void, status: c_int) {
        record(status);
    }

    // These may be called in a signal handler or after `vfork`, where nothing can be looked up.
    for function in &REAL {
        function.address();
    }
    // `exit` reaches `_exit` inside libc, where no export can follow, so it needs a handler. One that is
    // registered at load runs after the program's own and after every library's destructors, so a crash
    // in those is not taken for a clean exit.
    on_exit(exiting, std::ptr::null_mut());
    __cxa_at_quick_exit(exiting_quickly, std::ptr::null_mut());
}
