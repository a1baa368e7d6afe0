//! Every hooked CUDA function, listed once. The exported symbols are made from this list.
//!
//! The variants that CUDA 3.2 replaced, whose sizes have 32 bits, are left out. Calls to them pass us by.

use std::ffi::CStr;

use super::proc_address;
use crate::hooks::{
    Handler, Hook, arrays, capture, contexts, graphs, memory, memory_pools, status, virtual_memory as vmm,
};
use crate::raw::c_name;

/// The runtime's functions are exported under these symbol versions only, so the loader itself
/// tells us which runtime each caller was linked to. `exports.map` lists them too.
pub const RUNTIME_VERSIONS: [&CStr; 3] = [c"libcudart.so.11.0", c"libcudart.so.12", c"libcudart.so.13"];
/// A stub's number is its hook's index times this, plus one more than its version's index.
pub const STUBS_PER_HOOK: usize = 4;

#[cfg(not(test))]
macro_rules! stub {
    ($label:expr, $variant:literal) => {
        concat!(
            ".globl ",
            $label,
            "\n.type ",
            $label,
            ", @function\n",
            $label,
            ":\n",
            "endbr64\nmov r11d, offset .Lhook + ",
            $variant,
            "\njmp vramwhy_private_wrap"
        )
    };
}

#[cfg(not(test))]
macro_rules! versioned_stub {
    ($name:ident, $variant:literal, $version:literal) => {
        concat!(
            stub!(concat!("vramwhy_private_", stringify!($name), $variant), $variant),
            "\n.symver vramwhy_private_",
            stringify!($name),
            $variant,
            ", ",
            stringify!($name),
            "@",
            $version
        )
    };
}

macro_rules! hooks {
    (
        driver { $($($driver:ident $since:literal),+ => $driver_handler:expr;)* }
        runtime { $($($runtime:ident),+ => $runtime_handler:expr;)* }
    ) => {
        pub static HOOKS: &[Hook] = &[
            $($(Hook {
                symbol: c_name(concat!(stringify!($driver), "\0")),
                since: $since,
                handler: $driver_handler,
            },)+)*
            $($(Hook {
                symbol: c_name(concat!(stringify!($runtime), "\0")),
                since: 0,
                handler: $runtime_handler,
            },)+)*
        ];

        #[cfg(not(test))]
        std::arch::global_asm!(
            ".text",
            ".cfi_startproc",
            ".set .Lhook, 0",
            $($(stub!(stringify!($driver), 0), ".set .Lhook, .Lhook + {step}",)+)*
            $($(
                versioned_stub!($runtime, 1, "libcudart.so.11.0"),
                versioned_stub!($runtime, 2, "libcudart.so.12"),
                versioned_stub!($runtime, 3, "libcudart.so.13"),
                ".set .Lhook, .Lhook + {step}",
            )+)*
            ".cfi_endproc",
            step = const STUBS_PER_HOOK,
        );
    };
}

hooks! {
    driver {
        cuGetProcAddress 11030, cuGetProcAddress_v2 12000 => PROC_ADDRESS;
        cuInit 2000 => status::INIT;
        cuDriverGetVersion 2020 => status::DRIVER_VERSION;

        cuMemAlloc_v2 3020 => memory::ALLOC;
        cuMemAllocPitch_v2 3020 => memory::ALLOC_PITCH;
        cuMemAllocManaged 6000 => memory::ALLOC_MANAGED;
        cuMemFree_v2 3020 => memory::FREE;
        cuMemAllocHost_v2 3020, cuMemHostAlloc 2020 => memory::ALLOC_HOST;
        cuMemHostRegister 4000, cuMemHostRegister_v2 6050 => memory::REGISTER_HOST;
        cuMemFreeHost 2000, cuMemHostUnregister 4000 => memory::FREE_HOST;
        cuIpcOpenMemHandle 4010, cuIpcOpenMemHandle_v2 11000 => memory::IPC_OPEN;
        cuIpcCloseMemHandle 4010 => memory::FREE;
        cuMemPoolImportPointer 11020 => memory::IMPORT_POINTER;
        cuExternalMemoryGetMappedBuffer 10000 => memory::MAP_EXTERNAL;

        cuMemAllocAsync 11020, cuMemAllocAsync_ptsz 11020 => memory_pools::ALLOC;
        cuMemAllocFromPoolAsync 11020, cuMemAllocFromPoolAsync_ptsz 11020 => memory_pools::ALLOC_FROM;
        cuMemFreeAsync 11020, cuMemFreeAsync_ptsz 11020 => memory_pools::FREE;
        cuMemPoolCreate 11020 => memory_pools::CREATE;
        cuMemPoolDestroy 11020 => memory_pools::DESTROY;
        cuDeviceGetDefaultMemPool 11020, cuDeviceGetMemPool 11020 => memory_pools::OF_DEVICE;
        cuMemGetDefaultMemPool 13000, cuMemGetMemPool 13000 => memory_pools::OF_LOCATION;
        cuMemPoolTrimTo 11020, cuDeviceGraphMemTrim 11040 => memory_pools::MAY_SHRINK;
        cuCtxSynchronize 2000, cuCtxSynchronize_v2 13000, cuEventSynchronize 2000 => memory_pools::MAY_SHRINK;
        cuStreamSynchronize 2000, cuStreamSynchronize_ptsz 7000 => memory_pools::MAY_SHRINK;

        cuMemAddressReserve 10020 => vmm::RESERVE;
        cuMemAddressFree 10020 => vmm::UNRESERVE;
        cuMemCreate 10020 => vmm::CREATE;
        cuMemImportFromShareableHandle 10020, cuMulticastCreate 12010 => vmm::BORROW;
        cuMemRetainAllocationHandle 11000 => vmm::RETAIN;
        cuMemRelease 10020 => vmm::RELEASE;
        cuMemMap 10020 => vmm::MAP;
        cuMemUnmap 10020 => vmm::UNMAP;
        cuMulticastBindMem 12010 => vmm::bind_multicast::<1, false>();
        cuMulticastBindMem_v2 13010 => vmm::bind_multicast::<2, false>().with_stack_words(1);
        cuMulticastBindAddr 12010 => vmm::bind_multicast::<1, true>();
        cuMulticastBindAddr_v2 13010 => vmm::bind_multicast::<2, true>();
        cuMulticastUnbind 12010 => vmm::UNBIND_MULTICAST;
        cuMemMapArrayAsync 11010, cuMemMapArrayAsync_ptsz 11010 => arrays::MAP_BACKING;

        cuArrayCreate_v2 3020 => arrays::CREATE_2D;
        cuArray3DCreate_v2 3020 => arrays::CREATE_3D;
        cuMipmappedArrayCreate 5000 => arrays::CREATE_MIPMAPPED;
        cuArrayDestroy 2000, cuMipmappedArrayDestroy 5000 => arrays::DESTROY;

        cuStreamBeginCapture 10000, cuStreamBeginCapture_ptsz 10000 => capture::BEGIN;
        cuStreamBeginCapture_v2 10010, cuStreamBeginCapture_v2_ptsz 10010 => capture::BEGIN;
        cuStreamBeginCaptureToGraph 12030, cuStreamBeginCaptureToGraph_ptsz 12030 => capture::BEGIN;
        cuStreamBeginCaptureToCig 13010, cuStreamBeginCaptureToCig_ptsz 13010 => capture::BEGIN;
        cuStreamBeginRecaptureToGraph 13030, cuStreamBeginRecaptureToGraph_ptsz 13030 => capture::BEGIN;
        cuStreamEndCapture 10000, cuStreamEndCapture_ptsz 10000 => capture::END;
        cuStreamEndCaptureToCig 13010, cuStreamEndCaptureToCig_ptsz 13010 => capture::END;
        cuStreamDestroy 2000, cuStreamDestroy_v2 4000 => capture::DESTROY_STREAM;

        cuGraphAddMemAllocNode 11040 => graphs::ADD_ALLOC_NODE;
        cuGraphAddNode 12020 => graphs::ADD_NODE;
        cuGraphAddNode_v2 12030, cuGraphAddNode_v3 13040 => graphs::ADD_NODE_WITH_EDGES;
        cuGraphInstantiate 10000, cuGraphInstantiate_v2 11000 => graphs::INSTANTIATE;
        cuGraphInstantiateWithFlags 11040 => graphs::INSTANTIATE;
        cuGraphInstantiateWithParams 12000, cuGraphInstantiateWithParams_ptsz 12000 => graphs::INSTANTIATE;
        cuGraphExecUpdate 10020, cuGraphExecUpdate_v2 12000 => graphs::UPDATE;
        cuGraphExecDestroy 10000 => graphs::DESTROY;
        cuGraphUpload 11010, cuGraphUpload_ptsz 11010 => graphs::UPLOAD;
        cuGraphLaunch 10000, cuGraphLaunch_ptsz 10000 => graphs::LAUNCH;

        cuCtxCreate_v2 3020 => contexts::create::<2>();
        cuCtxCreate_v3 11040 => contexts::create::<4>();
        cuCtxCreate_v4 12050 => contexts::create::<3>();
        cuCtxAttach 2000 => contexts::ATTACH;
        cuCtxDetach 2000 => contexts::DETACH;
        cuCtxDestroy 2000, cuCtxDestroy_v2 4000 => contexts::DESTROY;
        cuDevicePrimaryCtxRetain 7000 => contexts::retain_primary::<1>();
        cuGreenCtxCreate 12040 => contexts::retain_primary::<2>();
        cuDevicePrimaryCtxRelease 7000, cuDevicePrimaryCtxRelease_v2 11000 => contexts::RELEASE_PRIMARY;
        cuGreenCtxDestroy 12040 => contexts::RELEASE_PRIMARY;
        cuDevicePrimaryCtxReset 7000, cuDevicePrimaryCtxReset_v2 11000 => contexts::RESET_PRIMARY;

        cuCtxSetLimit 3010, cuFuncLoad 12040, cuKernelGetFunction 12000 => status::needs_memory(2);
        cuModuleLoad 2000, cuModuleLoadData 2000, cuModuleLoadFatBinary 2000 => status::needs_memory(2);
        cuModuleGetFunction 2000, cuLibraryGetModule 12000 => status::needs_memory(3);
        cuModuleLoadDataEx 2010 => status::needs_memory(5);
        cuLibraryLoadData 12000, cuLibraryLoadFromFile 12000 => status::needs_memory(8);
        cuLaunchKernel 4000, cuLaunchKernel_ptsz 7000 => status::needs_memory(11);
        cuLaunchKernelEx 11060, cuLaunchKernelEx_ptsz 11060 => status::needs_memory(4);
        cuLaunchCooperativeKernel 9000, cuLaunchCooperativeKernel_ptsz 9000 => status::needs_memory(10);
    }
    // The driver calls that these make are recorded under their names. Where the arguments are laid out
    // as the driver's are, the handler is also the fallback for a runtime that goes past our hooks.
    runtime {
        cudaMalloc => memory::ALLOC;
        cudaMallocPitch => memory::ALLOC_PITCH;
        cudaMallocManaged => memory::ALLOC_MANAGED;
        cudaFree, cudaIpcCloseMemHandle => memory::FREE;
        cudaMallocHost, cudaHostAlloc => memory::ALLOC_HOST;
        cudaHostRegister => memory::REGISTER_HOST;
        cudaFreeHost, cudaHostUnregister => memory::FREE_HOST;
        cudaIpcOpenMemHandle => memory::IPC_OPEN;
        cudaMemPoolImportPointer => memory::IMPORT_POINTER;
        cudaMallocAsync, cudaMallocAsync_ptsz => memory_pools::ALLOC;
        cudaMallocFromPoolAsync, cudaMallocFromPoolAsync_ptsz => memory_pools::ALLOC_FROM;
        cudaFreeAsync, cudaFreeAsync_ptsz => memory_pools::FREE;
        cudaMalloc3D, cudaMalloc3DArray, cudaMallocMipmappedArray => status::ALLOCATES.with_stack_words(3);
        cudaMallocArray, cudaGraphAddMemAllocNode => status::ALLOCATES;
        cudaFreeArray, cudaFreeMipmappedArray => arrays::DESTROY;
        cudaDeviceReset => contexts::RELEASE_PRIMARY;
        cudaGetDeviceCount, cudaSetDevice, cudaInitDevice, cudaMemGetInfo => status::MAY_FAIL;
    }
}

// SAFETY: the table gives this handler to `cuGetProcAddress` alone.
const PROC_ADDRESS: Handler = Handler::informational(|call| unsafe { proc_address::substitute(call, HOOKS) });

pub fn by_symbol(symbol: &CStr) -> Option<usize> {
    if !symbol.to_bytes().starts_with(b"cu") {
        return None;
    }
    HOOKS.iter().position(|hook| hook.symbol == symbol)
}
