//! Calls of the CUDA driver that cudarc has no safe form of.

use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cudarc::driver::DriverError;
use cudarc::driver::result::device;

/// Loads NVIDIA's driver by the name that CUDA programs use. Returns its file, or the loader's complaint.
pub fn load_driver() -> Result<PathBuf, String> {
    const NAME: &CStr = c"libcuda.so.1";
    let mut folder = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the name is a C string, a failure leaves a message, and any origin fits in PATH_MAX.
    unsafe {
        let handle = libc::dlopen(NAME.as_ptr(), libc::RTLD_LAZY);
        if handle.is_null() || libc::dlinfo(handle, libc::RTLD_DI_ORIGIN, folder.as_mut_ptr().cast()) != 0 {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
    }
    let path = |text: &CStr| PathBuf::from(OsStr::from_bytes(text.to_bytes()));
    Ok(path(CStr::from_bytes_until_nul(&folder).unwrap_or_default()).join(path(NAME)))
}

/// Such as 12040. Like all of cudarc, it panics if the driver or the function is missing.
pub fn driver_version() -> Result<u32, DriverError> {
    let mut version = 0;
    // SAFETY: the call writes one integer.
    unsafe { cudarc::driver::sys::cuDriverGetVersion(&mut version) }.result().map(|()| version as u32)
}

/// Unlike cudarc's safe form, this makes no context, which would take memory on that GPU.
pub fn total_bytes(ordinal: c_int) -> Result<u64, DriverError> {
    let handle = device::get(ordinal)?;
    // SAFETY: the handle is the driver's own.
    unsafe { device::total_mem(handle) }.map(|bytes| bytes as u64)
}
