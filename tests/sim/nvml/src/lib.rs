//! A stand-in for libnvidia-ml.so.1, which reports what the simulated driver wrote to the shared file.

use std::ffi::c_char;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use simgpu_common::abi::{Handle, Items, Out, Text};
use simgpu_common::cards;
use simgpu_common::settings::SETTINGS;
use simgpu_common::status::{Error, Result, report};
use simgpu_common::usage::Table;

const UNINITIALIZED: Error = Error(1);
const INVALID_ARGUMENT: Error = Error(2);
const NOT_SUPPORTED: Error = Error(3);
const NO_PERMISSION: Error = Error(4);
const NOT_FOUND: Error = Error(6);
const INSUFFICIENT_SIZE: Error = Error(7);
const DRIVER_NOT_LOADED: Error = Error(9);
const VERSION_MISMATCH: Error = Error(25);

/// Above the kernel's highest pid, so a foreign pid never names a real process.
const FOREIGN_PID_OFFSET: u32 = 5_000_000;

static OPEN_COUNT: AtomicUsize = AtomicUsize::new(0);
static TABLE: LazyLock<Option<&Table>> = LazyLock::new(|| Table::observe().ok());

#[repr(C)]
struct Memory {
    total: usize,
    free: usize,
    used: usize,
}

#[repr(C)]
struct MemoryV2 {
    version: u32,
    total: usize,
    reserved: usize,
    free: usize,
    used: usize,
}

/// `MigIds` is empty in the first version.
#[repr(C)]
struct Process<MigIds> {
    pid: u32,
    bytes: usize,
    mig_ids: MigIds,
}

fn table() -> Result<&'static Table> {
    TABLE.filter(|_| OPEN_COUNT.load(SeqCst) > 0).ok_or(UNINITIALIZED)
}

/// A process on a MIG instance may not ask what the whole card holds.
fn usage() -> Result<&'static Table> {
    if SETTINGS.is_mig { Err(NO_PERMISSION) } else { table() }
}

/// A handle is the card's number plus one, so that none is null.
fn card_of(device: Handle) -> Result<usize> {
    table()?;
    device.checked_sub(1).filter(|&card| card < SETTINGS.card_count).ok_or(INVALID_ARGUMENT)
}

fn put<T>(out: Out<T>, value: T) -> Result {
    *out.ok_or(INVALID_ARGUMENT)? = value;
    Ok(())
}

fn put_text(out: Items<u8>, capacity: u32, text: &str) -> Result {
    if text.len() >= capacity as usize {
        return Err(INSUFFICIENT_SIZE);
    }
    // SAFETY: `capacity` is the size that the caller gave for the buffer.
    unsafe { out.put_text(capacity as usize, text) }.or(Err(INVALID_ARGUMENT))
}

fn put_matching_card(out: Out<Handle>, wanted: Text, text_of: fn(usize) -> String) -> Result {
    table()?;
    let wanted = wanted.read().or(Err(INVALID_ARGUMENT))?;
    // NVML's own bus ids have a longer domain than CUDA's, padded with zeros.
    let matches = |&card: &usize| {
        text_of(card).trim_start_matches('0').eq_ignore_ascii_case(wanted.trim_start_matches('0'))
    };
    put(out, 1 + (0..SETTINGS.card_count).find(matches).ok_or(NOT_FOUND)?)
}

fn list_processes<M: Copy>(
    device: Handle,
    count: Out<u32>,
    mut out: Items<Process<M>>,
    mig_ids: M,
) -> Result {
    let processes = usage()?.processes(card_of(device)?);
    let capacity = std::mem::replace(count.ok_or(INVALID_ARGUMENT)?, processes.len() as u32) as usize;
    if processes.is_empty() {
        return Ok(());
    }
    if capacity < processes.len() {
        return Err(INSUFFICIENT_SIZE);
    }
    let offset = if SETTINGS.foreign_pids { FOREIGN_PID_OFFSET } else { 0 };
    // SAFETY: `capacity` is the length that the caller gave for the array.
    let slots = unsafe { out.slice(capacity) }.or(Err(INVALID_ARGUMENT))?;
    for (slot, (pid, bytes)) in slots.iter_mut().zip(processes) {
        *slot = Process { pid: pid + offset, bytes, mig_ids };
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(code: i32) -> *const c_char {
    let text = match Error(code) {
        Error(0) => c"no error",
        UNINITIALIZED => c"not initialized",
        INVALID_ARGUMENT => c"invalid argument",
        NOT_SUPPORTED => c"not supported",
        NO_PERMISSION => c"no permission",
        NOT_FOUND => c"not found",
        INSUFFICIENT_SIZE => c"the buffer is too small",
        DRIVER_NOT_LOADED => c"no driver is loaded",
        VERSION_MISMATCH => c"wrong struct version",
        _ => c"unknown error",
    };
    text.as_ptr()
}

/// Exports functions. Each item is `[NAME, ...] (ARGUMENTS) { BODY }`, and the body gives a `Result`.
macro_rules! entry_points {
    ($([$($name:ident),+] $arguments:tt $body:block)*) => {
        $($(
            #[unsafe(no_mangle)]
            extern "C" fn $name $arguments -> i32 {
                #[allow(clippy::redundant_closure_call)]
                let result = (|| -> Result { $body })();
                report(stringify!($name), result)
            }
        )+)*
    };
}

entry_points! {
    [nvmlInit, nvmlInit_v2, nvmlInitWithFlags] () {
        TABLE.ok_or(DRIVER_NOT_LOADED)?;
        OPEN_COUNT.fetch_add(1, SeqCst);
        Ok(())
    }
    [nvmlShutdown] () {
        OPEN_COUNT.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).map(drop).or(Err(UNINITIALIZED))
    }
    [nvmlSystemGetDriverVersion, nvmlSystemGetNVMLVersion] (out: Items<u8>, capacity: u32) {
        put_text(out, capacity, "999.0.0")
    }
    [nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2] (out: Out<i32>) {
        put(out, SETTINGS.driver_version)
    }

    [nvmlDeviceGetCount, nvmlDeviceGetCount_v2] (out: Out<u32>) {
        table().and_then(|_| put(out, SETTINGS.card_count as u32))
    }
    [nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2] (index: u32, out: Out<Handle>) {
        put(out, 1 + card_of(1 + index as usize)?)
    }
    [nvmlDeviceGetHandleByUUID] (uuid: Text, out: Out<Handle>) {
        put_matching_card(out, uuid, cards::uuid_text)
    }
    [nvmlDeviceGetHandleByPciBusId_v2] (id: Text, out: Out<Handle>) {
        put_matching_card(out, id, cards::pci_bus_id)
    }
    [nvmlDeviceGetIndex, nvmlDeviceGetMinorNumber] (device: Handle, out: Out<u32>) {
        put(out, card_of(device)? as u32)
    }
    [nvmlDeviceGetName] (device: Handle, out: Items<u8>, capacity: u32) {
        card_of(device).and_then(|_| put_text(out, capacity, cards::NAME))
    }
    [nvmlDeviceGetUUID] (device: Handle, out: Items<u8>, capacity: u32) {
        put_text(out, capacity, &cards::uuid_text(card_of(device)?))
    }
    [nvmlDeviceGetCudaComputeCapability] (device: Handle, major: Out<i32>, minor: Out<i32>) {
        card_of(device).and(put(major, 8)).and(put(minor, 0))
    }

    [nvmlDeviceGetMemoryInfo] (device: Handle, out: Out<Memory>) {
        let (total, used) = (SETTINGS.card_bytes, usage()?.used(card_of(device)?));
        put(out, Memory { total, free: total - used, used })
    }
    [nvmlDeviceGetMemoryInfo_v2] (device: Handle, out: Out<MemoryV2>) {
        let (total, used) = (SETTINGS.card_bytes, usage()?.used(card_of(device)?));
        let out = out.ok_or(INVALID_ARGUMENT)?;
        if out.version != (2 << 24 | size_of::<MemoryV2>() as u32) {
            return Err(VERSION_MISMATCH);
        }
        *out = MemoryV2 { version: out.version, total, reserved: 0, free: total - used, used };
        Ok(())
    }
    [nvmlDeviceGetComputeRunningProcesses] (device: Handle, count: Out<u32>, out: Items<Process<[u32; 0]>>) {
        list_processes(device, count, out, [])
    }
    [nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3]
    (device: Handle, count: Out<u32>, out: Items<Process<[u32; 2]>>) {
        list_processes(device, count, out, [u32::MAX; 2])
    }
    [nvmlDeviceGetGraphicsRunningProcesses, nvmlDeviceGetGraphicsRunningProcesses_v2,
     nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlDeviceGetMPSComputeRunningProcesses_v2,
     nvmlDeviceGetMPSComputeRunningProcesses_v3] (device: Handle, count: Out<u32>) {
        card_of(device).and_then(|_| put(count, 0))
    }
    [nvmlDeviceGetMigMode, nvmlDeviceGetUtilizationRates, nvmlDeviceGetGpuFabricInfoV,
     nvmlDeviceGetNvLinkRemoteDeviceType, nvmlDeviceGetNvLinkRemotePciInfo_v2] () {
        Err(NOT_SUPPORTED)
    }
}
