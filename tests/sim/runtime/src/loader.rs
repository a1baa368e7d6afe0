//! Finding the driver: dlopen, one dlsym, and then cuGetProcAddress for everything.

use std::ffi::{CString, c_void};
use std::sync::LazyLock;

use crate::driver::Driver;
use crate::prelude::*;
use crate::{SIMGPU_RUNTIME_VERSION, major_version};

const PER_THREAD_FLAG: u64 = 2;
const FIRST_PER_THREAD_VERSION: i32 = 7000;

type GetProcAddress = extern "C" fn(Text, Out<*const c_void>, i32, u64, Out<u32>) -> i32;

#[derive(Clone, Copy)]
pub struct Finder(GetProcAddress);

impl Finder {
    /// Null if the driver lacks it.
    pub fn find(self, name: &str, version: i32, flags: u64) -> *const c_void {
        let name = CString::new(name).unwrap_or_default();
        let mut address = std::ptr::null();
        (self.0)(name.as_c_str().into(), Some(&mut address), version, flags, None);
        address
    }

    pub fn find_per_thread(self, name: &str, version: i32) -> *const c_void {
        self.find(name, version.max(FIRST_PER_THREAD_VERSION), PER_THREAD_FLAG)
    }
}

struct Loaded {
    legacy: Driver,
    per_thread: Driver,
}

static LOADED: LazyLock<Option<Loaded>> = LazyLock::new(|| {
    // SAFETY: both names are terminated, the handle is checked, and the symbol has this signature.
    let first = unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW).as_mut()?;
        std::mem::transmute::<*mut c_void, Option<GetProcAddress>>(libc::dlsym(
            library,
            c"cuGetProcAddress_v2".as_ptr(),
        ))
    };
    let first = Finder(first?);
    // NVIDIA's runtime asks for both forms of the lookup itself, and goes on with what it is given.
    first.find("cuGetProcAddress", 11030, 0);
    let found = first.find("cuGetProcAddress", 12000, 0);
    // SAFETY: at version 12000 the name has this signature.
    let finder =
        unsafe { std::mem::transmute::<*const c_void, Option<GetProcAddress>>(found) }.map_or(first, Finder);
    let legacy = Driver::find_legacy(finder);
    Some(Loaded { per_thread: legacy.find_per_thread(finder), legacy })
});

/// Zero when there is no driver.
fn driver_version() -> i32 {
    let mut version = 0;
    LOADED.as_ref().map(|loaded| loaded.legacy.cuDriverGetVersion(Some(&mut version)));
    version
}

/// The driver, after cuInit. `per_thread` picks the calls for which the null stream is the thread's own.
pub fn initialized(per_thread: bool) -> Result<&'static Driver> {
    static INITIALIZED: LazyLock<Result<&Loaded>> = LazyLock::new(|| {
        // Within a major version, any driver serves any runtime.
        let loaded =
            LOADED.as_ref().filter(|_| driver_version() / 1000 >= major_version()).ok_or(DRIVER_TOO_OLD)?;
        loaded.legacy.cuInit(0).map(|()| loaded)
    });
    INITIALIZED.map(|loaded| if per_thread { &loaded.per_thread } else { &loaded.legacy })
}

fn entry_point(
    name: Text,
    out: Out<Unused>,
    version: i32,
    flags: u64,
    status: Out<u32>,
    per_thread: bool,
) -> Result {
    let flags = if flags == 0 && per_thread { PER_THREAD_FLAG } else { flags };
    initialized(false)?.cuGetProcAddress(name, out, version, flags, status)
}

entry_points! {
    [cudaDriverGetVersion] (out: Out<i32>) { put(out, driver_version()) }
    [cudaRuntimeGetVersion] (out: Out<i32>) { put(out, SIMGPU_RUNTIME_VERSION) }
    [cudaGetDriverEntryPoint, cudaGetDriverEntryPoint_ptsz]
    (name: Text, out: Out<Unused>, flags: u64, status: Out<u32>) {
        entry_point(name, out, SIMGPU_RUNTIME_VERSION.min(driver_version()), flags, status, PER_THREAD)
    }
    [cudaGetDriverEntryPointByVersion, cudaGetDriverEntryPointByVersion_ptsz]
    (name: Text, out: Out<Unused>, version: i32, flags: u64, status: Out<u32>) {
        entry_point(name, out, version, flags, status, PER_THREAD)
    }
}
