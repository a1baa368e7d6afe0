//! CUDA arrays. The driver will not say what one costs, so its size is estimated from its shape.

use vramwhy_format::Kind;

use super::call::{Call, release_at};
use super::handler::{Family, Handler, Request};
use super::{memory, virtual_memory};
use crate::cuda::abi;
use crate::ledger::{Namespace, Region};
use crate::recorder;

const LAYERED_OR_CUBEMAP: u32 = abi::ARRAY_LAYERED | abi::ARRAY_CUBEMAP;
/// These have no memory until handles are mapped into them.
const UNBACKED: u32 = abi::ARRAY_SPARSE | abi::ARRAY_DEFERRED_MAPPING;

struct Shape {
    width: u64,
    height: u64,
    depth: u64,
    format: u32,
    channels: u32,
    flags: u32,
}

impl Shape {
    /// # Safety
    /// The driver must have accepted the argument 1, which points to a `CUDA_ARRAY_DESCRIPTOR`.
    unsafe fn read_2d(call: &Call<'_>) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                width: call.field(1, abi::ARRAY_2D_WIDTH_OFFSET),
                height: call.field(1, abi::ARRAY_2D_HEIGHT_OFFSET),
                depth: 0,
                format: call.field(1, abi::ARRAY_2D_FORMAT_OFFSET),
                channels: call.field(1, abi::ARRAY_2D_CHANNELS_OFFSET),
                flags: 0,
            }
        }
    }

    /// # Safety
    /// The driver must have accepted the argument 1, which points to a `CUDA_ARRAY3D_DESCRIPTOR`.
    unsafe fn read_3d(call: &Call<'_>) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                width: call.field(1, abi::ARRAY_3D_WIDTH_OFFSET),
                height: call.field(1, abi::ARRAY_3D_HEIGHT_OFFSET),
                depth: call.field(1, abi::ARRAY_3D_DEPTH_OFFSET),
                format: call.field(1, abi::ARRAY_3D_FORMAT_OFFSET),
                channels: call.field(1, abi::ARRAY_3D_CHANNELS_OFFSET),
                flags: call.field(1, abi::ARRAY_3D_FLAGS_OFFSET),
            }
        }
    }

    fn bytes(&self, levels: u32) -> u64 {
        let &Self { width, height, depth, format, channels, flags } = self;
        if flags & UNBACKED != 0 {
            return 0;
        }
        let level_bits = |level: u32| {
            let depth = if flags & LAYERED_OR_CUBEMAP != 0 { depth } else { depth >> level };
            let sides = [width >> level, height >> level, depth].map(|side| side.max(1));
            sides.into_iter().fold(abi::bits_per_element(format, channels), u64::saturating_mul)
        };
        // The driver stops at the level that is one element wide.
        let most_levels = width.max(height).max(depth).max(1).ilog2() + 1;
        (0..levels.clamp(1, most_levels)).map(level_bits).fold(0, u64::saturating_add) / 8
    }
}

/// # Safety
/// The driver must have accepted the call's descriptor, which is 3D if `IS_3D`.
unsafe fn size<const IS_3D: bool, const IS_MIPMAPPED: bool>(call: &Call<'_>) -> u64 {
    // SAFETY: the caller's promise.
    let shape = unsafe { if IS_3D { Shape::read_3d(call) } else { Shape::read_2d(call) } };
    shape.bytes(if IS_MIPMAPPED { call.argument(2) as u32 } else { 1 })
}

/// `(&array, &descriptor)`, and then the number of levels of a mipmapped array.
const fn create<const IS_3D: bool, const IS_MIPMAPPED: bool>() -> Handler {
    Handler::allocating(
        // SAFETY: the call has read the descriptor, and written the handle.
        |call| unsafe {
            memory::add(
                call,
                Kind::Array,
                Namespace::Array,
                call.output(0),
                size::<IS_3D, IS_MIPMAPPED>(call),
            )
        },
        |call, is_valid| {
            // SAFETY: the descriptor is read only if it is known to be valid.
            let size = if is_valid { Some(unsafe { size::<IS_3D, IS_MIPMAPPED>(call) }) } else { None };
            Request { kind: Kind::Array, size, device: None }
        },
    )
}

pub const CREATE_2D: Handler = create::<false, false>();
pub const CREATE_3D: Handler = create::<true, false>();
pub const CREATE_MIPMAPPED: Handler = create::<true, true>();

pub const DESTROY: Handler =
    Handler::freeing(|call, undo| release_at(Namespace::Array, call.number(0), undo));

/// One `CUarrayMapInfo`.
struct MapOperation {
    array: u64,
    region: Region,
    /// `None` if the region is unmapped.
    handle: Option<u64>,
}

impl MapOperation {
    /// # Safety
    /// The driver must have accepted the argument 0, which points to more than `index` operations.
    unsafe fn read(call: &Call<'_>, index: usize) -> Self {
        let at = index * abi::ARRAY_MAP_SIZE;
        // SAFETY: the caller's promise.
        unsafe {
            let mut region = Region::default();
            region[0] = call.field(0, at + abi::ARRAY_MAP_PART_TYPE_OFFSET);
            if region[0] == abi::ARRAY_PART_MIP_TAIL {
                region[1] = call.field(0, at + abi::ARRAY_MAP_TAIL_LAYER_OFFSET);
                region[2..6]
                    .copy_from_slice(&call.field::<[u32; 4]>(0, at + abi::ARRAY_MAP_TAIL_RANGE_OFFSET));
            } else {
                region[1..].copy_from_slice(&call.field::<[u32; 8]>(0, at + abi::ARRAY_MAP_LEVEL_OFFSET));
            }
            let handle = match call.field(0, at + abi::ARRAY_MAP_OPERATION_OFFSET) {
                abi::OPERATION_MAP => Some(call.field(0, at + abi::ARRAY_MAP_HANDLE_OFFSET)),
                _ => None,
            };
            Self { array: call.field(0, at + abi::ARRAY_MAP_ARRAY_OFFSET), region, handle }
        }
    }
}

/// `(&operations, count, stream)`. An array keeps the memory that is mapped into it alive.
pub const MAP_BACKING: Handler = Handler::after(Family::Resize, |call| {
    recorder::if_recording(|recorder| {
        for index in 0..call.argument(1) as u32 {
            // SAFETY: the call has read that many operations.
            let operation = unsafe { MapOperation::read(call, index as usize) };
            let Some(array) = recorder.driver.find(Namespace::Array, operation.array) else { continue };
            let memory = operation.handle.and_then(|handle| virtual_memory::entry_of(recorder, handle));
            virtual_memory::set_backing(recorder, array, operation.region, memory);
        }
    });
});
