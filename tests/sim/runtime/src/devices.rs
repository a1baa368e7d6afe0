//! The current device, and the primary contexts that the runtime makes on first use.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use simgpu_common::cards::MAX_CARDS;

use crate::driver::Driver;
use crate::prelude::*;

thread_local! {
    static CHOSEN_DEVICE: Cell<Device> = const { Cell::new(0) };
}

/// The primary context of each device, where this runtime holds a reference to it.
static RETAINED: [AtomicUsize; MAX_CARDS] = [const { AtomicUsize::new(0) }; MAX_CARDS];

fn device_of_current_context(driver: &Driver) -> Option<Device> {
    let (mut context, mut device) = (0, 0);
    // Asked first, so that an interposer sees no failed call in a healthy program.
    driver.cuCtxGetCurrent(Some(&mut context)).ok()?;
    (context != 0 && driver.cuCtxGetDevice(Some(&mut device)).is_ok()).then_some(device)
}

fn current_device(driver: &Driver) -> Device {
    device_of_current_context(driver).unwrap_or(CHOSEN_DEVICE.get())
}

fn bind_primary_context(driver: &Driver, device: Device) -> Result {
    let mut active = 0;
    driver.cuDevicePrimaryCtxGetState(device, Some(&mut 0), Some(&mut active))?;
    let retained = &RETAINED[device as usize];
    let mut context = retained.load(SeqCst);
    if context == 0 || active == 0 {
        driver.cuDevicePrimaryCtxRetain(Some(&mut context), device)?;
        // After a reset, or a race with another thread, the runtime now holds two references.
        if retained.swap(context, SeqCst) != 0 {
            driver.cuDevicePrimaryCtxRelease(device)?;
        }
    }
    driver.cuCtxSetCurrent(context)
}

/// The driver, once the thread has a usable context. One that the program made current is respected.
pub fn with_context(per_thread: bool) -> Result<&'static Driver> {
    let driver = initialized(per_thread)?;
    if device_of_current_context(driver).is_none() {
        bind_primary_context(driver, CHOSEN_DEVICE.get())?;
    }
    Ok(driver)
}

entry_points! {
    [cudaGetDeviceCount] (out: Out<i32>) {
        let out = required(out)?;
        *out = 0;
        initialized(false)?.cuDeviceGetCount(Some(out))
    }
    [cudaGetDevice] (out: Out<Device>) { put(out, current_device(initialized(false)?)) }
    [cudaSetDevice] (device: Device) {
        bind_primary_context(initialized(false)?, device).map(|()| CHOSEN_DEVICE.set(device))
    }
    [cudaDeviceReset] () {
        let driver = initialized(false)?;
        let (device, mut context) = (current_device(driver), 0);
        driver.cuCtxGetCurrent(Some(&mut context))?;
        // A context that the program created is not the runtime's to reset.
        if context != 0 && !is_primary(driver, device, context)? {
            return Ok(());
        }
        CHOSEN_DEVICE.set(device);
        driver.cuDevicePrimaryCtxReset(device)
    }
    [cudaDeviceEnablePeerAccess, cudaDeviceDisablePeerAccess, cudaProfilerStart, cudaProfilerStop] () {
        with_context(false).map(drop)
    }
    [cudaStreamCreate] (out: Out<Handle>) { with_context(false)?.cuStreamCreate(out, 0) }
    [cudaEventCreate] (out: Out<Handle>) { with_context(false)?.cuEventCreate(out, 0) }
}

/// The driver names a primary context only to those who retain it.
fn is_primary(driver: &Driver, device: Device, context: Handle) -> Result<bool> {
    if context == RETAINED[device as usize].load(SeqCst) {
        return Ok(true);
    }
    let (mut active, mut primary) = (0, 0);
    driver.cuDevicePrimaryCtxGetState(device, Some(&mut 0), Some(&mut active))?;
    if active != 0 {
        driver.cuDevicePrimaryCtxRetain(Some(&mut primary), device)?;
        driver.cuDevicePrimaryCtxRelease(device)?;
    }
    Ok(primary == context)
}
