//! The questions that we ask the driver. None of them creates a context, allocates or waits for
//! the GPU, and none is asked under the recorder's lock.
//!
//! Free functions are look-ups in the driver's host-side tables, which a capture permits. Whatever
//! asks about the device is a method of [`NoCapture`], and so waits for no stream to be capturing.

use std::ffi::CStr;

use crate::hooks::capture::NoCapture;
use crate::ledger::Pool;
use crate::{loader, raw};

/// The driver's own function, past any interposer.
pub fn export(name: &'static CStr) -> Option<usize> {
    let in_driver = |object: &loader::Object<'_>| {
        (object.soname() == Some(c"libcuda.so.1")).then(|| object.symbol(name, None))?
    };
    loader::cached([name.as_ptr() as u64, 0], || loader::find(in_driver))
}

/// Calls a driver function, and says whether it succeeded.
///
/// # Safety
/// `arguments` must be what that function takes, as integers and pointers.
unsafe fn call<const N: usize>(name: &'static CStr, arguments: [usize; N]) -> Option<()> {
    let [a, b, c] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise. A function may be passed more than it reads.
    let code = unsafe { raw::function::<extern "C" fn(usize, usize, usize) -> u32>(export(name)?) }(a, b, c);
    (code == 0).then_some(())
}

/// Calls a driver function that writes one `T`, through the pointer that `arguments` is given.
///
/// # Safety
/// As for [`call`].
unsafe fn fetch<T: Default, const N: usize>(
    name: &'static CStr,
    arguments: impl FnOnce(usize) -> [usize; N],
) -> Option<T> {
    let mut answer = T::default();
    // SAFETY: the caller's promise.
    unsafe { call(name, arguments(&raw mut answer as usize)) }.map(|()| answer)
}

pub fn current_context() -> Option<u64> {
    // SAFETY: cuCtxGetCurrent(CUcontext *).
    unsafe { fetch(c"cuCtxGetCurrent", |out| [out]) }.filter(|&context| context != 0)
}

pub fn current_device() -> Option<u32> {
    // SAFETY: cuCtxGetDevice(CUdevice *).
    unsafe { fetch(c"cuCtxGetDevice", |out| [out]) }
}

pub fn device_count() -> Option<u32> {
    // SAFETY: cuDeviceGetCount(int *).
    unsafe { fetch(c"cuDeviceGetCount", |out| [out]) }
}

pub fn context_of_stream(stream: usize) -> Option<u64> {
    // SAFETY: cuStreamGetCtx(CUstream, CUcontext *).
    unsafe { fetch(c"cuStreamGetCtx", |out| [stream, out]) }
}

/// True as well for a capture that has been invalidated and not yet ended.
pub fn is_capturing(stream: usize) -> bool {
    // SAFETY: cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *).
    unsafe { fetch::<u32, 2>(c"cuStreamIsCapturing", |out| [stream, out]) }.is_some_and(|status| status != 0)
}

pub fn primary_context_is_active(device: u32) -> Option<bool> {
    // SAFETY: cuDevicePrimaryCtxGetState(CUdevice, unsigned *flags, int *active).
    let [_, active]: [u32; 2] =
        unsafe { fetch(c"cuDevicePrimaryCtxGetState", |out| [device as usize, out, out + 4]) }?;
    Some(active != 0)
}

/// For use once the program has asked that pool for memory, so that it exists. During a capture the
/// question is put in relaxed mode, in which the driver forbids this thread nothing.
pub fn current_memory_pool(device: u32) -> Option<u64> {
    const RELAXED: u32 = 2;
    // SAFETY: cuDeviceGetMemPool(CUmemoryPool *, CUdevice).
    let ask_for_pool = || unsafe { fetch(c"cuDeviceGetMemPool", |out| [out, device as usize]) };
    if let Some(_no_capture) = NoCapture::get() {
        return ask_for_pool();
    }
    let mut mode = RELAXED;
    // SAFETY: cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *).
    let mut exchange_mode =
        || unsafe { call(c"cuThreadExchangeStreamCaptureMode", [&raw mut mode as usize]) };
    exchange_mode()?;
    let pool = ask_for_pool();
    exchange_mode();
    pool
}

pub enum MemoryNode {
    Allocates(u64),
    Frees(u64),
}

/// The allocation and free nodes of a graph and of its child graphs.
pub fn memory_nodes(graph: usize, found: &mut Vec<MemoryNode>) -> Option<()> {
    const CHILD_GRAPH: u32 = 4;
    const ALLOCATION: u32 = 10;
    const FREE: u32 = 11;
    // SAFETY: these are the signatures in cuda.h. CUDA_MEM_ALLOC_NODE_PARAMS has its address in
    // the 15th word, and is given room to grow.
    unsafe {
        let mut count: usize = fetch(c"cuGraphGetNodes", |out| [graph, 0, out])?;
        let mut nodes = vec![0usize; count];
        call(c"cuGraphGetNodes", [graph, nodes.as_mut_ptr() as usize, &raw mut count as usize])?;
        for node in nodes.into_iter().take(count) {
            // A node that cannot be read is no reason to miss the others.
            match fetch(c"cuGraphNodeGetType", |out| [node, out]) {
                Some(ALLOCATION) => found.extend(
                    fetch(c"cuGraphMemAllocNodeGetParams", |out| [node, out])
                        .map(|parameters: [u64; 32]| MemoryNode::Allocates(parameters[14])),
                ),
                Some(FREE) => found
                    .extend(fetch(c"cuGraphMemFreeNodeGetParams", |out| [node, out]).map(MemoryNode::Frees)),
                Some(CHILD_GRAPH) => {
                    fetch(c"cuGraphChildGraphNodeGetGraph", |out| [node, out])
                        .and_then(|child| memory_nodes(child, found));
                }
                _ => {}
            }
        }
    }
    Some(())
}

pub struct DeviceIdentity {
    pub uuid: [u8; 16],
    pub name: Vec<u8>,
    pub total: u64,
}

impl NoCapture {
    /// Free and total bytes of the current context's device.
    pub fn memory_info(&self) -> Option<[u64; 2]> {
        // SAFETY: cuMemGetInfo_v2(size_t *free, size_t *total).
        unsafe { fetch(c"cuMemGetInfo_v2", |out| [out, out + 8]) }
    }

    pub fn identify(&self, device: u32) -> Option<DeviceIdentity> {
        let device = device as usize;
        let mut name = [0u8; 128];
        // SAFETY: these are the signatures in cuda.h, and the name's last byte stays zero.
        unsafe {
            let uuid = fetch(c"cuDeviceGetUuid_v2", |out| [out, device])
                .or_else(|| fetch(c"cuDeviceGetUuid", |out| [out, device]))?;
            call(c"cuDeviceGetName", [name.as_mut_ptr() as usize, name.len() - 1, device]);
            let name = CStr::from_bytes_until_nul(&name).ok()?.to_bytes().to_vec();
            Some(DeviceIdentity {
                uuid,
                name,
                total: fetch(c"cuDeviceTotalMem_v2", |out| [out, device]).unwrap_or(0),
            })
        }
    }

    pub fn size_of_allocation(&self, address: u64) -> Option<u64> {
        // SAFETY: cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr).
        let [_, size]: [u64; 2] =
            unsafe { fetch(c"cuMemGetAddressRange_v2", |out| [out, out + 8, address as usize]) }?;
        Some(size)
    }

    pub fn reserved_by(&self, (device, pool): Pool) -> Option<u64> {
        const GRAPH_RESERVED_NOW: usize = 2;
        const POOL_RESERVED_NOW: usize = 5;
        // SAFETY: both take an object, an attribute, and a place for 64 bits.
        unsafe {
            match pool {
                0 => fetch(c"cuDeviceGetGraphMemAttribute", |out| [device as usize, GRAPH_RESERVED_NOW, out]),
                _ => fetch(c"cuMemPoolGetAttribute", |out| [pool as usize, POOL_RESERVED_NOW, out]),
            }
        }
    }
}
