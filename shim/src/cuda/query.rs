//! The questions that we ask the driver. None of them creates a context, allocates or waits for
//! the GPU, and none is asked under the recorder's lock.
//!
//! Free functions are look-ups in the driver's host-side tables, which a capture permits. Whatever
//! asks about the device is a method of [`NoCapture`], and so is asked only while no stream is capturing.

use std::ffi::CStr;

use super::abi;
use super::capture::{self, NoCapture};
use crate::{loader, raw};

/// The driver's own function, past any interposer.
pub fn export(name: &'static CStr) -> Option<usize> {
    let in_driver = |object: &loader::Object<'_>| {
        if object.soname() == Some(c"libcuda.so.1") { object.symbol(name, None) } else { None }
    };
    loader::cached([name.as_ptr() as u64, 0], || loader::find(in_driver))
}

/// Calls a driver function, and says whether it succeeded.
///
/// # Safety
/// `arguments` must be what that function takes, as integers and pointers.
unsafe fn call<const N: usize>(name: &'static CStr, arguments: [usize; N]) -> Option<()> {
    type Function = unsafe extern "C" fn(usize, usize, usize) -> u32;
    let [a, b, c] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise. A function may be passed more than it reads.
    let code = unsafe { raw::function::<Function>(export(name)?)(a, b, c) };
    if code == 0 { Some(()) } else { None }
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
    unsafe { call(name, arguments(&raw mut answer as usize)) }?;
    Some(answer)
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

/// Whether the driver is there, and `cuInit` has not succeeded.
pub fn has_not_started() -> bool {
    export(c"cuDeviceGetCount").is_some() && device_count().is_none()
}

/// # Safety
/// `stream` must be a valid stream.
pub unsafe fn context_of_stream(stream: usize) -> Option<u64> {
    // SAFETY: cuStreamGetCtx(CUstream, CUcontext *).
    unsafe { fetch(c"cuStreamGetCtx", |out| [stream, out]) }
}

/// True as well for a capture that has been invalidated and not yet ended.
///
/// # Safety
/// `stream` must be a valid stream, or one that the program is passing to the driver itself.
pub unsafe fn is_capturing(stream: usize) -> bool {
    // SAFETY: cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *).
    let status: Option<u32> = unsafe { fetch(c"cuStreamIsCapturing", |out| [stream, out]) };
    status.is_some_and(|status| status != abi::CAPTURE_STATUS_NONE)
}

/// Whether work put on `stream` goes into a graph. It may have joined another stream's capture.
///
/// # Safety
/// As for [`is_capturing`].
pub unsafe fn is_in_capture(stream: usize) -> bool {
    // SAFETY: the caller's promise.
    capture::any_open() && unsafe { is_capturing(stream) }
}

pub fn primary_context_is_active(device: u32) -> Option<bool> {
    // SAFETY: cuDevicePrimaryCtxGetState(CUdevice, unsigned *flags, int *active).
    let [_, active]: [u32; 2] =
        unsafe { fetch(c"cuDevicePrimaryCtxGetState", |out| [device as usize, out, out + 4]) }?;
    Some(active != 0)
}

/// For use once the program has asked that memory pool for memory, so that it exists. During a capture the
/// question is put in relaxed mode, in which the driver forbids this thread nothing.
pub fn current_memory_pool(device: u32) -> Option<u64> {
    // SAFETY: cuDeviceGetMemPool(CUmemoryPool *, CUdevice).
    let ask_for_pool = || unsafe { fetch(c"cuDeviceGetMemPool", |out| [out, device as usize]) };
    if let Some(_no_capture) = NoCapture::get() {
        return ask_for_pool();
    }
    let mut mode = abi::CAPTURE_MODE_RELAXED;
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
///
/// # Safety
/// `graph` must be a valid graph.
pub unsafe fn memory_nodes(graph: usize, found: &mut Vec<MemoryNode>) -> Option<()> {
    // SAFETY: cuGraphGetNodes(CUgraph, CUgraphNode *, size_t *), which gives the count for a null array.
    let mut count: usize = unsafe { fetch(c"cuGraphGetNodes", |out| [graph, 0, out]) }?;
    let mut nodes = vec![0usize; count];
    // SAFETY: as above, and the array has that many places.
    unsafe { call(c"cuGraphGetNodes", [graph, nodes.as_mut_ptr() as usize, &raw mut count as usize]) }?;
    for node in nodes.into_iter().take(count) {
        // SAFETY: the driver has just named the node. One that cannot be read is no reason to miss the
        // others.
        unsafe { read_node(node, found) };
    }
    Some(())
}

/// # Safety
/// `node` must be a valid node.
unsafe fn read_node(node: usize, found: &mut Vec<MemoryNode>) -> Option<()> {
    // SAFETY: each function takes a node and a place for its answer. CUDA_MEM_ALLOC_NODE_PARAMS is given
    // room to grow.
    unsafe {
        match fetch(c"cuGraphNodeGetType", |out| [node, out])? {
            abi::NODE_ALLOC => {
                let parameters: [u64; 32] = fetch(c"cuGraphMemAllocNodeGetParams", |out| [node, out])?;
                found.push(MemoryNode::Allocates(parameters[abi::ALLOC_NODE_ADDRESS_OFFSET / 8]));
            }
            abi::NODE_FREE => {
                let address = fetch(c"cuGraphMemFreeNodeGetParams", |out| [node, out])?;
                found.push(MemoryNode::Frees(address));
            }
            abi::NODE_CHILD_GRAPH => {
                let child = fetch(c"cuGraphChildGraphNodeGetGraph", |out| [node, out])?;
                memory_nodes(child, found)?;
            }
            _ => {}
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

    pub fn reserved_for_graphs(&self, device: u32) -> Option<u64> {
        let device = device as usize;
        // SAFETY: cuDeviceGetGraphMemAttribute(CUdevice, attribute, void *), which writes 64 bits.
        unsafe { fetch(c"cuDeviceGetGraphMemAttribute", |out| [device, abi::GRAPH_MEMORY_RESERVED, out]) }
    }

    /// # Safety
    /// `handle` must be that of a memory pool which has not been destroyed.
    pub unsafe fn reserved_by_memory_pool(&self, handle: u64) -> Option<u64> {
        // SAFETY: cuMemPoolGetAttribute(CUmemoryPool, attribute, void *), which writes 64 bits.
        unsafe { fetch(c"cuMemPoolGetAttribute", |out| [handle as usize, abi::MEMORY_POOL_RESERVED, out]) }
    }
}
