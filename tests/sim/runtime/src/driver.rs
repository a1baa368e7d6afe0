//! The driver calls that the runtime looks up, and the runtime calls that only pass their arguments on.
#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::c_void;

use crate::loader::Finder;
use crate::prelude::*;

/// What a call works on.
#[derive(PartialEq)]
enum Scope {
    Process,
    /// The runtime makes a context first, if the thread has none.
    Context,
    /// As `Context`, and it is looked up a second time for its per-thread form.
    Stream,
}

macro_rules! method {
    ($call:ident ($($argument:ident: $type:ty),*)) => {
        pub fn $call(&self, $($argument: $type),*) -> Result {
            type Call = extern "C" fn($($type),*) -> i32;
            // SAFETY: the table gives the signature that the name has at the version it was looked up with.
            let call = unsafe { std::mem::transmute::<usize, Option<Call>>(self.$call) };
            match call.ok_or(NEEDS_NEWER_DRIVER)?($($argument),*) {
                0 => Ok(()),
                code => Err(Error(code)),
            }
        }
    };
}

macro_rules! forward {
    ($export:ident $scope:ident $call:ident ($($argument:ident: $type:ty),*)) => {
        entry_points! {
            [$export] ($($argument: $type),*) {
                let driver = if Scope::$scope == Scope::Process { initialized } else { with_context };
                driver(PER_THREAD)?.$call($($argument),*)
            }
        }
    };
}

/// Each row is `SCOPE NAME VERSION (ARGUMENTS) [RUNTIME CALLS WITH THE SAME ARGUMENTS]`.
macro_rules! driver_calls {
    ($($scope:ident $call:ident $version:literal $arguments:tt [$($export:ident),*])*) => {
        pub struct Driver {
            $($call: usize,)*
        }

        impl Driver {
            pub fn find_legacy(finder: Finder) -> Driver {
                LOOKED_UP_BUT_UNUSED.iter().for_each(|&(name, version)| _ = finder.find(name, version, 0));
                Driver { $($call: finder.find(stringify!($call), $version, 0) as usize,)* }
            }

            pub fn find_per_thread(&self, finder: Finder) -> Driver {
                Driver {
                    $($call: match Scope::$scope {
                        Scope::Stream => finder.find_per_thread(stringify!($call), $version) as usize,
                        _ => self.$call,
                    },)*
                }
            }

            $(method!($call $arguments);)*
        }

        $($(forward!($export $scope $call $arguments);)*)*
    };
}

/// NVIDIA's runtimes ask for these too, so an interposer sees one name with several live targets.
const LOOKED_UP_BUT_UNUSED: &[(&str, i32)] =
    &[("cuCtxCreate", 3020), ("cuIpcOpenMemHandle", 4010), ("cuCtxGetDevice", 13000)];

driver_calls! {
    Process cuInit 2000 (flags: u32) []
    Process cuDriverGetVersion 2020 (out: Out<i32>) []
    Process cuGetProcAddress 12000 (name: Text, out: Out<Unused>, version: i32, flags: u64,
        status: Out<u32>) []
    Process cuDeviceGetCount 2000 (out: Out<i32>) []
    Process cuDeviceGetName 2000 (out: Items<u8>, capacity: i32, device: Device) []
    Process cuDeviceGetUuid 9020 (out: Items<u8>, device: Device) []
    Process cuDeviceTotalMem 3020 (out: Out<usize>, device: Device) []
    Process cuDeviceGetAttribute 2000 (out: Out<i32>, number: u32, device: Device) [cudaDeviceGetAttribute]
    Process cuDeviceGetPCIBusId 4010 (out: Items<u8>, capacity: i32, device: Device) [cudaDeviceGetPCIBusId]
    Process cuDeviceCanAccessPeer 4000 (out: Out<i32>, device: Device, peer: Device) [cudaDeviceCanAccessPeer]

    Process cuDevicePrimaryCtxRetain 7000 (out: Out<Handle>, device: Device) []
    Process cuDevicePrimaryCtxRelease 7000 (device: Device) []
    Process cuDevicePrimaryCtxReset 7000 (device: Device) []
    Process cuDevicePrimaryCtxGetState 7000 (device: Device, flags: Out<u32>, active: Out<i32>) []
    Process cuCtxGetCurrent 4000 (out: Out<Handle>) []
    Process cuCtxSetCurrent 4000 (context: Handle) []
    Process cuCtxGetDevice 2000 (out: Out<Device>) []
    Context cuCtxSynchronize 2000 () [cudaDeviceSynchronize]
    Context cuCtxGetLimit 3010 (out: Out<usize>, limit: u32) [cudaDeviceGetLimit]
    Context cuCtxSetLimit 3010 (limit: u32, value: usize) [cudaDeviceSetLimit]
    Context cuCtxGetStreamPriorityRange 5050 (least: Out<i32>, greatest: Out<i32>)
        [cudaDeviceGetStreamPriorityRange]

    Context cuMemGetInfo 3020 (free: Out<usize>, total: Out<usize>) [cudaMemGetInfo]
    Context cuMemAlloc 3020 (out: Out<Address>, bytes: usize) []
    Context cuMemAllocPitch 3020 (out: Out<Address>, pitch: Out<usize>, row_bytes: usize, rows: usize,
        element: u32) []
    Context cuMemAllocManaged 6000 (out: Out<Address>, bytes: usize, flags: u32) []
    Context cuMemFree 3020 (address: Address) []
    Context cuMemHostAlloc 2020 (out: Out<Address>, bytes: usize, flags: u32) []
    Context cuMemFreeHost 2000 (address: Address) []
    Context cuMemHostRegister 6050 (address: Address, bytes: usize, flags: u32) [cudaHostRegister]
    Context cuMemHostUnregister 4000 (address: Address) [cudaHostUnregister]
    Context cuMemHostGetDevicePointer 3020 (out: Out<Address>, address: Address, flags: u32)
        [cudaHostGetDevicePointer]
    Process cuPointerGetAttributes 7000 (count: u32, attributes: Items<u32>, outs: Items<*mut c_void>,
        address: Address) []
    Context cuArray3DCreate 3020 (out: Out<Handle>, shape: In<ArrayShape>) []
    Context cuArrayDestroy 2000 (array: Handle) []
    Context cuMipmappedArrayCreate 5000 (out: Out<Handle>, shape: In<ArrayShape>, levels: u32) []
    Context cuMipmappedArrayDestroy 5000 (array: Handle) []
    Context cuMipmappedArrayGetLevel 5000 (out: Out<Handle>, array: Handle, level: u32)
        [cudaGetMipmappedArrayLevel]
    Stream cuMemcpyAsync 4000 (to: Address, from: Address, bytes: usize, stream: Handle) []
    Stream cuMemsetD8Async 3020 (to: Address, value: u8, bytes: usize, stream: Handle) []

    Stream cuMemAllocAsync 11020 (out: Out<Address>, bytes: usize, stream: Handle)
        [cudaMallocAsync, cudaMallocAsync_ptsz]
    Stream cuMemAllocFromPoolAsync 11020 (out: Out<Address>, bytes: usize, pool: Handle, stream: Handle)
        [cudaMallocFromPoolAsync, cudaMallocFromPoolAsync_ptsz]
    Stream cuMemFreeAsync 11020 (address: Address, stream: Handle) [cudaFreeAsync, cudaFreeAsync_ptsz]
    Process cuMemPoolCreate 11020 (out: Out<Handle>, properties: Unused) [cudaMemPoolCreate]
    Process cuMemPoolDestroy 11020 (pool: Handle) [cudaMemPoolDestroy]
    Process cuMemPoolTrimTo 11020 (pool: Handle, keep: usize) [cudaMemPoolTrimTo]
    Process cuMemPoolGetAttribute 11020 (pool: Handle, attribute: u32, out: Unused) [cudaMemPoolGetAttribute]
    Process cuMemPoolSetAttribute 11020 (pool: Handle, attribute: u32, value: Unused)
        [cudaMemPoolSetAttribute]
    Process cuMemPoolSetAccess 11020 (pool: Handle, access: Unused, count: usize) [cudaMemPoolSetAccess]
    Process cuDeviceGetDefaultMemPool 11020 (out: Out<Handle>, device: Device) [cudaDeviceGetDefaultMemPool]
    Process cuDeviceGetMemPool 11020 (out: Out<Handle>, device: Device) [cudaDeviceGetMemPool]
    Process cuDeviceSetMemPool 11020 (device: Device, pool: Handle) [cudaDeviceSetMemPool]
    Process cuMemGetDefaultMemPool 13000 (out: Out<Handle>, location: Unused, kind: u32)
        [cudaMemGetDefaultMemPool]
    Process cuMemGetMemPool 13000 (out: Out<Handle>, location: Unused, kind: u32) [cudaMemGetMemPool]
    Process cuMemSetMemPool 13000 (location: Unused, kind: u32, pool: Handle) [cudaMemSetMemPool]

    Process cuMemPoolExportToShareableHandle 11020 (out: Unused, pool: Handle, kind: u32, flags: u32)
        [cudaMemPoolExportToShareableHandle]
    Process cuMemPoolImportFromShareableHandle 11020 (out: Out<Handle>, shared: Unused, kind: u32, flags: u32)
        [cudaMemPoolImportFromShareableHandle]
    Context cuMemPoolExportPointer 11020 (out: Out<IpcHandle>, address: Address) [cudaMemPoolExportPointer]
    Context cuMemPoolImportPointer 11020 (out: Out<Address>, pool: Handle, shared: In<IpcHandle>)
        [cudaMemPoolImportPointer]
    Context cuIpcGetMemHandle 4010 (out: Out<IpcHandle>, address: Address) [cudaIpcGetMemHandle]
    Context cuIpcOpenMemHandle 11000 (out: Out<Address>, shared: IpcHandle, flags: u32) [cudaIpcOpenMemHandle]
    Context cuIpcCloseMemHandle 4010 (address: Address) [cudaIpcCloseMemHandle]
    Context cuIpcGetEventHandle 4010 (out: Out<IpcHandle>, event: Handle) [cudaIpcGetEventHandle]
    Context cuIpcOpenEventHandle 4010 (out: Out<Handle>, shared: IpcHandle) [cudaIpcOpenEventHandle]
    Context cuImportExternalMemory 10000 (out: Out<Handle>, description: Unused) [cudaImportExternalMemory]
    Context cuExternalMemoryGetMappedBuffer 10000 (out: Out<Address>, memory: Handle, buffer: Unused)
        [cudaExternalMemoryGetMappedBuffer]
    Context cuDestroyExternalMemory 10000 (memory: Handle) [cudaDestroyExternalMemory]

    Context cuStreamCreate 2000 (out: Out<Handle>, flags: u32) [cudaStreamCreateWithFlags]
    Context cuStreamCreateWithPriority 5050 (out: Out<Handle>, flags: u32, priority: i32)
        [cudaStreamCreateWithPriority]
    Process cuStreamDestroy 4000 (stream: Handle) [cudaStreamDestroy]
    Stream cuStreamGetFlags 5050 (stream: Handle, out: Out<u32>) [cudaStreamGetFlags, cudaStreamGetFlags_ptsz]
    Stream cuStreamGetPriority 5050 (stream: Handle, out: Out<i32>)
        [cudaStreamGetPriority, cudaStreamGetPriority_ptsz]
    Stream cuStreamQuery 2000 (stream: Handle) [cudaStreamQuery, cudaStreamQuery_ptsz]
    Stream cuStreamSynchronize 2000 (stream: Handle) [cudaStreamSynchronize, cudaStreamSynchronize_ptsz]
    Stream cuStreamWaitEvent 3020 (stream: Handle, event: Handle, flags: u32)
        [cudaStreamWaitEvent, cudaStreamWaitEvent_ptsz]
    Stream cuStreamAddCallback 5000 (stream: Handle, function: Unused, data: Unused, flags: u32)
        [cudaStreamAddCallback, cudaStreamAddCallback_ptsz]
    Stream cuLaunchHostFunc 10000 (stream: Handle, function: Unused, data: Unused)
        [cudaLaunchHostFunc, cudaLaunchHostFunc_ptsz]
    Context cuEventCreate 2000 (out: Out<Handle>, flags: u32) [cudaEventCreateWithFlags]
    Process cuEventDestroy 4000 (event: Handle) [cudaEventDestroy]
    Process cuEventQuery 2000 (event: Handle) [cudaEventQuery]
    Process cuEventSynchronize 2000 (event: Handle) [cudaEventSynchronize]
    Process cuEventElapsedTime 2000 (out: Out<f32>, start: Handle, end: Handle) [cudaEventElapsedTime]
    Stream cuEventRecord 2000 (event: Handle, stream: Handle) [cudaEventRecord, cudaEventRecord_ptsz]
    Stream cuEventRecordWithFlags 11010 (event: Handle, stream: Handle, flags: u32)
        [cudaEventRecordWithFlags, cudaEventRecordWithFlags_ptsz]

    Process cuThreadExchangeStreamCaptureMode 10010 (mode: Out<u32>) [cudaThreadExchangeStreamCaptureMode]
    Stream cuStreamBeginCapture 10010 (stream: Handle, mode: u32)
        [cudaStreamBeginCapture, cudaStreamBeginCapture_ptsz]
    Stream cuStreamBeginCaptureToGraph 12030 (stream: Handle, graph: Handle, after: Unused, edges: Unused,
        count: usize, mode: u32)
        [cudaStreamBeginCaptureToGraph, cudaStreamBeginCaptureToGraph_ptsz]
    Stream cuStreamEndCapture 10000 (stream: Handle, out: Out<Handle>)
        [cudaStreamEndCapture, cudaStreamEndCapture_ptsz]
    Stream cuStreamIsCapturing 10000 (stream: Handle, out: Out<u32>)
        [cudaStreamIsCapturing, cudaStreamIsCapturing_ptsz]
    Stream cuStreamGetCaptureInfo 11030
        (stream: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, after: Out<Unused>,
        count: Out<usize>)
        [cudaStreamGetCaptureInfo_v2, cudaStreamGetCaptureInfo_v2_ptsz]
    Context cuGraphCreate 10000 (out: Out<Handle>, flags: u32) [cudaGraphCreate]
    Process cuGraphDestroy 10000 (graph: Handle) [cudaGraphDestroy]
    Context cuGraphAddMemAllocNode 11040 (out: Out<Handle>, graph: Handle, after: Unused, count: usize,
        parameters: Unused)
        [cudaGraphAddMemAllocNode]
    Context cuGraphAddMemFreeNode 11040 (out: Out<Handle>, graph: Handle, after: Unused, count: usize,
        address: Address)
        [cudaGraphAddMemFreeNode]
    Context cuGraphAddNode 12020 (out: Out<Handle>, graph: Handle, after: Unused, count: usize,
        parameters: Unused) []
    Process cuGraphGetNodes 10000 (graph: Handle, out: Items<Handle>, count: Out<usize>) [cudaGraphGetNodes]
    Process cuGraphNodeGetType 10000 (node: Handle, out: Out<u32>) [cudaGraphNodeGetType]
    Process cuGraphMemAllocNodeGetParams 11040 (node: Handle, out: Unused) [cudaGraphMemAllocNodeGetParams]
    Process cuGraphMemFreeNodeGetParams 11040 (node: Handle, out: Out<Address>)
        [cudaGraphMemFreeNodeGetParams]
    Context cuGraphInstantiateWithFlags 11040 (out: Out<Handle>, graph: Handle, flags: u64)
        [cudaGraphInstantiate, cudaGraphInstantiateWithFlags]
    Process cuGraphExecDestroy 10000 (executable: Handle) [cudaGraphExecDestroy]
    Stream cuGraphUpload 11010 (executable: Handle, stream: Handle) [cudaGraphUpload, cudaGraphUpload_ptsz]
    Stream cuGraphLaunch 10000 (executable: Handle, stream: Handle) [cudaGraphLaunch, cudaGraphLaunch_ptsz]
    Process cuDeviceGraphMemTrim 11040 (device: Device) [cudaDeviceGraphMemTrim]
    Process cuDeviceGetGraphMemAttribute 11040 (device: Device, attribute: u32, out: Unused)
        [cudaDeviceGetGraphMemAttribute]
    Process cuDeviceSetGraphMemAttribute 11040 (device: Device, attribute: u32, value: Unused)
        [cudaDeviceSetGraphMemAttribute]

    Context cuLibraryLoadData 12000 (out: Out<Handle>, image: Text, jit_options: Unused, jit_values: Unused,
        jit_count: u32, options: Unused, values: Unused, count: u32) [cudaLibraryLoadData]
    Process cuLibraryUnload 12000 (library: Handle) [cudaLibraryUnload]
    Process cuLibraryGetKernel 12000 (out: Out<Handle>, library: Handle, name: Text) [cudaLibraryGetKernel]
    Stream cuLaunchKernel 4000 (function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32,
        block_y: u32,
        block_z: u32, shared_bytes: u32, stream: Handle, arguments: Unused, extra: Unused) []
    Stream cuLaunchKernelEx 11060 (config: In<LaunchConfig>, function: Handle, arguments: Unused,
        extra: Unused) []
    Context cuFuncGetAttribute 2020 (out: Out<i32>, number: u32, function: Handle) []
}
