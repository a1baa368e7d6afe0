//! The constants and struct offsets of `cuda.h` that the shim uses. The shim links to no CUDA library,
//! so they are copied here, and a test holds them against cudarc's bindings.

/// Defines each constant, and tests that it equals the expression after `=>`.
macro_rules! checked {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $value:expr => $in_cudarc:expr;)*) => {
        $($(#[$doc])* pub const $name: $type = $value;)*

        #[test]
        fn constants_and_offsets_are_those_of_cudarc() {
            use std::mem::offset_of;

            use cudarc::driver::sys::*;

            $(assert_eq!($name, $in_cudarc as $type, stringify!($name));)*
        }
    };
}

checked! {
    /// The runtime gives these three errors the same numbers as the driver does.
    OUT_OF_MEMORY: u32 = 2 => CUresult::CUDA_ERROR_OUT_OF_MEMORY;
    DEINITIALIZED: u32 = 4 => CUresult::CUDA_ERROR_DEINITIALIZED;
    NO_DEVICE: u32 = 100 => CUresult::CUDA_ERROR_NO_DEVICE;
    /// The errors that a kernel can end with lie between these.
    ILLEGAL_ADDRESS: u32 = 700 => CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;
    LAUNCH_FAILED: u32 = 719 => CUresult::CUDA_ERROR_LAUNCH_FAILED;

    PROC_ADDRESS_PER_THREAD: usize = 2
        => CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    CAPTURE_MODE_RELAXED: u32 = 2 => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    CAPTURE_STATUS_NONE: u32 = 0 => CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    GRAPH_MEMORY_RESERVED: usize = 2 => CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT;
    MEMORY_POOL_RESERVED: usize = 5 => CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
    IPC_HANDLE_WORDS: usize = 8 => size_of::<CUipcMemHandle>() / 8;
    EXTERNAL_BUFFER_SIZE_OFFSET: usize = 8 => offset_of!(CUDA_EXTERNAL_MEMORY_BUFFER_DESC, size);

    LOCATION_DEVICE: u32 = 1 => CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    LOCATION_HOST: u32 = 2 => CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST;
    LOCATION_HOST_NUMA: u32 = 3 => CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA;
    LOCATION_HOST_NUMA_CURRENT: u32 = 4 => CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT;
    LOCATION_TYPE_OFFSET: usize = 0 => offset_of!(CUmemLocation, type_);
    LOCATION_ID_OFFSET: usize = 4 => offset_of!(CUmemLocation, id);
    POOL_PROPERTIES_TYPE_OFFSET: usize = 0 => offset_of!(CUmemPoolProps, allocType);
    POOL_PROPERTIES_LOCATION_OFFSET: usize = 8 => offset_of!(CUmemPoolProps, location);
    PHYSICAL_PROPERTIES_TYPE_OFFSET: usize = 0 => offset_of!(CUmemAllocationProp, type_);
    PHYSICAL_PROPERTIES_LOCATION_OFFSET: usize = 8 => offset_of!(CUmemAllocationProp, location);

    NODE_CHILD_GRAPH: u32 = 4 => CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH;
    NODE_ALLOC: u32 = 10 => CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    NODE_FREE: u32 = 11 => CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_FREE;
    NODE_TYPE_OFFSET: usize = 0 => offset_of!(CUgraphNodeParams, type_);
    NODE_ALLOC_OFFSET: usize = 16 => offset_of!(CUgraphNodeParams, __bindgen_anon_1.alloc);
    ALLOC_NODE_PROPERTIES_OFFSET: usize = 0 => offset_of!(CUDA_MEM_ALLOC_NODE_PARAMS, poolProps);
    ALLOC_NODE_SIZE_OFFSET: usize = 104 => offset_of!(CUDA_MEM_ALLOC_NODE_PARAMS, bytesize);
    ALLOC_NODE_ADDRESS_OFFSET: usize = 112 => offset_of!(CUDA_MEM_ALLOC_NODE_PARAMS, dptr);

    ARRAY_LAYERED: u32 = 0x01 => CUDA_ARRAY3D_LAYERED;
    ARRAY_CUBEMAP: u32 = 0x04 => CUDA_ARRAY3D_CUBEMAP;
    ARRAY_SPARSE: u32 = 0x40 => CUDA_ARRAY3D_SPARSE;
    ARRAY_DEFERRED_MAPPING: u32 = 0x80 => CUDA_ARRAY3D_DEFERRED_MAPPING;
    ARRAY_2D_WIDTH_OFFSET: usize = 0 => offset_of!(CUDA_ARRAY_DESCRIPTOR, Width);
    ARRAY_2D_HEIGHT_OFFSET: usize = 8 => offset_of!(CUDA_ARRAY_DESCRIPTOR, Height);
    ARRAY_2D_FORMAT_OFFSET: usize = 16 => offset_of!(CUDA_ARRAY_DESCRIPTOR, Format);
    ARRAY_2D_CHANNELS_OFFSET: usize = 20 => offset_of!(CUDA_ARRAY_DESCRIPTOR, NumChannels);
    ARRAY_3D_WIDTH_OFFSET: usize = 0 => offset_of!(CUDA_ARRAY3D_DESCRIPTOR, Width);
    ARRAY_3D_HEIGHT_OFFSET: usize = 8 => offset_of!(CUDA_ARRAY3D_DESCRIPTOR, Height);
    ARRAY_3D_DEPTH_OFFSET: usize = 16 => offset_of!(CUDA_ARRAY3D_DESCRIPTOR, Depth);
    ARRAY_3D_FORMAT_OFFSET: usize = 24 => offset_of!(CUDA_ARRAY3D_DESCRIPTOR, Format);
    ARRAY_3D_CHANNELS_OFFSET: usize = 28 => offset_of!(CUDA_ARRAY3D_DESCRIPTOR, NumChannels);
    ARRAY_3D_FLAGS_OFFSET: usize = 32 => offset_of!(CUDA_ARRAY3D_DESCRIPTOR, Flags);

    ARRAY_MAP_SIZE: usize = 96 => size_of::<CUarrayMapInfo>();
    ARRAY_MAP_ARRAY_OFFSET: usize = 8 => offset_of!(CUarrayMapInfo, resource);
    ARRAY_MAP_PART_TYPE_OFFSET: usize = 16 => offset_of!(CUarrayMapInfo, subresourceType);
    /// A level, a layer, three offsets and three extents, of 32 bits each.
    ARRAY_MAP_LEVEL_OFFSET: usize = 24 => offset_of!(CUarrayMapInfo, subresource.sparseLevel);
    ARRAY_MAP_TAIL_LAYER_OFFSET: usize = 24 => offset_of!(CUarrayMapInfo, subresource.miptail.layer);
    /// An offset and a size, of 64 bits each.
    ARRAY_MAP_TAIL_RANGE_OFFSET: usize = 32 => offset_of!(CUarrayMapInfo, subresource.miptail.offset);
    ARRAY_MAP_OPERATION_OFFSET: usize = 56 => offset_of!(CUarrayMapInfo, memOperationType);
    ARRAY_MAP_HANDLE_OFFSET: usize = 64 => offset_of!(CUarrayMapInfo, memHandle);
    ARRAY_PART_MIP_TAIL: u32 = 1 => CUarraySparseSubresourceType::CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL;
    OPERATION_MAP: u32 = 1 => CUmemOperationType::CU_MEM_OPERATION_TYPE_MAP;
}

// cudarc's bindings of CUDA 12.8's driver lack these: a macro, an error of the runtime's, and two from
// CUDA 13.
pub const STREAM_PER_THREAD: usize = 2;
pub const RUNTIME_INSUFFICIENT_DRIVER: u32 = 35;
pub const ALLOCATION_TYPE_MANAGED: u32 = 2;
/// Part of a device, whose ordinal is the low byte of the id.
pub const LOCATION_LOCALITY_DOMAIN: u32 = 6;

/// For a `CUarray_format`.
pub fn bits_per_element(format: u32, channels: u32) -> u64 {
    let channels = u64::from(channels);
    match format {
        0x01 | 0x08 | 0xc0..=0xc2 | 0xc6..=0xc8 => 8 * channels,
        0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 16 * channels,
        0x03 | 0x0a | 0x20 => 32 * channels,
        // Block-compressed formats.
        0x91 | 0x92 | 0x97 | 0x98 => 4,
        0x93..=0x9e => 8,
        // Video formats, by their chroma sampling and depth.
        0xb0 | 0x53 | 0x59 => 12,
        0xa2 | 0xa5 | 0x51 | 0x55 | 0x5b => 16,
        0x9f | 0xa1 | 0xb2 | 0xb4 | 0x54 | 0x57 | 0x5a | 0x5d => 24,
        0xb3 | 0xb5 | 0x58 | 0x5e => 48,
        0xb1 => 64,
        _ => 32,
    }
}

#[test]
fn array_formats_are_those_of_cudarc() {
    use cudarc::driver::sys::CUarray_format_enum::*;

    let with_one_channel = [
        (4, &[CU_AD_FORMAT_BC1_UNORM, CU_AD_FORMAT_BC1_UNORM_SRGB][..]),
        (4, &[CU_AD_FORMAT_BC4_UNORM, CU_AD_FORMAT_BC4_SNORM]),
        (8, &[CU_AD_FORMAT_BC2_UNORM, CU_AD_FORMAT_BC5_UNORM, CU_AD_FORMAT_BC7_UNORM_SRGB]),
        (8, &[CU_AD_FORMAT_UNSIGNED_INT8, CU_AD_FORMAT_SIGNED_INT8]),
        (8, &[CU_AD_FORMAT_UNORM_INT8X1, CU_AD_FORMAT_SNORM_INT8X4]),
        (16, &[CU_AD_FORMAT_UNSIGNED_INT16, CU_AD_FORMAT_SIGNED_INT16, CU_AD_FORMAT_HALF]),
        (16, &[CU_AD_FORMAT_UNORM_INT16X1, CU_AD_FORMAT_SNORM_INT16X4]),
        (32, &[CU_AD_FORMAT_UNSIGNED_INT32, CU_AD_FORMAT_SIGNED_INT32, CU_AD_FORMAT_FLOAT]),
        (12, &[CU_AD_FORMAT_NV12]),
        (16, &[CU_AD_FORMAT_NV16, CU_AD_FORMAT_YUY2]),
        (24, &[CU_AD_FORMAT_P010, CU_AD_FORMAT_P016]),
        (24, &[CU_AD_FORMAT_Y444_PLANAR8, CU_AD_FORMAT_YUV444_8bit_SemiPlanar]),
        (48, &[CU_AD_FORMAT_Y444_PLANAR10, CU_AD_FORMAT_YUV444_16bit_SemiPlanar]),
        (64, &[CU_AD_FORMAT_Y416]),
    ];
    for (bits, formats) in with_one_channel {
        for &format in formats {
            assert_eq!(bits_per_element(format as u32, 1), bits, "{format:?}");
        }
    }
}
