//! Error codes. The driver and the runtime give the same numbers different names.

use std::ffi::CStr;

use crate::settings::SETTINGS;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Error(pub i32);

pub struct Description {
    pub driver_name: &'static CStr,
    pub runtime_name: &'static CStr,
    pub text: &'static CStr,
}

macro_rules! errors {
    ($($constant:ident = $code:literal, $driver_name:literal, $runtime_name:literal, $text:literal;)*) => {
        $(pub const $constant: Error = Error($code);)*

        pub fn describe(code: i32) -> Option<Description> {
            let (driver_name, runtime_name, text) = match code {
                0 => (c"CUDA_SUCCESS", c"cudaSuccess", c"no error"),
                $($code => ($driver_name, $runtime_name, $text),)*
                _ => return None,
            };
            Some(Description { driver_name, runtime_name, text })
        }
    };
}

errors! {
    INVALID_VALUE = 1, c"CUDA_ERROR_INVALID_VALUE", c"cudaErrorInvalidValue", c"invalid argument";
    OUT_OF_MEMORY = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"cudaErrorMemoryAllocation", c"out of memory";
    NOT_INITIALIZED = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"cudaErrorInitializationError", c"not initialized";
    DRIVER_TOO_OLD = 35, c"CUDA_ERROR_UNKNOWN", c"cudaErrorInsufficientDriver",
        c"the driver is older than the runtime";
    NEEDS_NEWER_DRIVER = 36, c"CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER", c"cudaErrorCallRequiresNewerDriver",
        c"this call needs a newer driver";
    NO_DEVICE = 100, c"CUDA_ERROR_NO_DEVICE", c"cudaErrorNoDevice", c"no device was found";
    INVALID_DEVICE = 101, c"CUDA_ERROR_INVALID_DEVICE", c"cudaErrorInvalidDevice", c"invalid device ordinal";
    INVALID_CONTEXT = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"cudaErrorDeviceUninitialized", c"invalid context";
    OPERATING_SYSTEM = 304, c"CUDA_ERROR_OPERATING_SYSTEM", c"cudaErrorOperatingSystem",
        c"a system call failed";
    INVALID_HANDLE = 400, c"CUDA_ERROR_INVALID_HANDLE", c"cudaErrorInvalidResourceHandle", c"invalid handle";
    ILLEGAL_STATE = 401, c"CUDA_ERROR_ILLEGAL_STATE", c"cudaErrorIllegalState", c"not valid in this state";
    NOT_FOUND = 500, c"CUDA_ERROR_NOT_FOUND", c"cudaErrorSymbolNotFound", c"no such symbol";
    ILLEGAL_ADDRESS = 700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"cudaErrorIllegalAddress",
        c"a kernel used an illegal address";
    NOT_READY = 600, c"CUDA_ERROR_NOT_READY", c"cudaErrorNotReady", c"the work is not complete yet";
    CONTEXT_DESTROYED = 709, c"CUDA_ERROR_CONTEXT_IS_DESTROYED", c"cudaErrorContextIsDestroyed",
        c"the context was destroyed";
    ALREADY_REGISTERED = 712, c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
        c"cudaErrorHostMemoryAlreadyRegistered", c"the memory is already registered";
    NOT_REGISTERED = 713, c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", c"cudaErrorHostMemoryNotRegistered",
        c"the memory is not registered";
    NOT_SUPPORTED = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"cudaErrorNotSupported",
        c"the simulated GPU does not support this";
    CAPTURE_UNSUPPORTED = 900, c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"cudaErrorStreamCaptureUnsupported",
        c"not allowed while a stream is capturing";
    CAPTURE_INVALIDATED = 901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"cudaErrorStreamCaptureInvalidated",
        c"an earlier error spoiled the capture";
    CAPTURE_UNMATCHED = 903, c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", c"cudaErrorStreamCaptureUnmatched",
        c"the capture began on another stream";
    CAPTURE_IMPLICIT = 906, c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", c"cudaErrorStreamCaptureImplicit",
        c"the legacy stream would wait for a capturing stream";
    CAPTURE_WRONG_THREAD = 908, c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD",
        c"cudaErrorStreamCaptureWrongThread", c"the capture began on another thread";
}

/// Fails if SIMGPU_FAIL names the driver's entry point `name`.
#[inline]
pub fn fail_if_asked(name: &str) -> Result {
    match &SETTINGS.failing {
        Some(failing) if name.split('_').next() == Some(&failing.name) => Err(Error(failing.code)),
        _ => Ok(()),
    }
}

/// The status that the entry point `name` returns to C.
#[inline]
pub fn report(name: &'static str, result: Result) -> i32 {
    // Using the name also keeps the compiler from giving two entry points with equal bodies one address.
    let name = std::hint::black_box(name);
    let Err(Error(code)) = result else { return 0 };
    if SETTINGS.log_failures {
        eprintln!("simgpu: {name} failed with {code}");
    }
    code
}
