//! The last error of each thread, and the names of errors.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use crate::prelude::*;

const UNKNOWN: &CStr = c"unrecognized error code";

thread_local! {
    static LAST_ERROR: Cell<i32> = const { Cell::new(0) };
}

pub fn remember(name: &'static str, result: Result) -> i32 {
    let code = report(name, result);
    if code != 0 {
        LAST_ERROR.set(code);
    }
    code
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> i32 {
    LAST_ERROR.take()
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> i32 {
    LAST_ERROR.get()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(code: i32) -> *const c_char {
    describe(code).map_or(UNKNOWN, |description| description.runtime_name).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(code: i32) -> *const c_char {
    describe(code).map_or(UNKNOWN, |description| description.text).as_ptr()
}
