//! CUDA arrays. The driver will not say what one costs, so its size is estimated from its shape.

use vramwhy_format::Kind;

use super::call::release_at;
use super::handler::{Family, Handler, Request};
use super::{Call, memory, virtual_memory};
use crate::ledger::Namespace;
use crate::recorder;

const LAYERED_OR_CUBEMAP: u32 = 0x01 | 0x04;
/// Sparse and deferred arrays have no memory until handles are mapped into them.
const UNBACKED: u32 = 0x40 | 0x80;

struct Shape {
    extent: [u64; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

impl Shape {
    /// Reads a descriptor: so many extents, then a format, a channel count and, in 3D, flags.
    fn read(call: &Call<'_>, dimensions: usize) -> Self {
        let extent = std::array::from_fn(|axis| if axis < dimensions { call.field(1, axis * 8) } else { 0 });
        let [format, channels] = call.field(1, dimensions * 8);
        let flags = if dimensions == 3 { call.field(1, 32) } else { 0 };
        Self { extent, format, channels, flags }
    }

    fn bits_per_element(&self) -> u64 {
        let channels = u64::from(self.channels);
        match self.format {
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

    fn bytes(&self, levels: u32) -> u64 {
        if self.flags & UNBACKED != 0 {
            return 0;
        }
        let level_bits = |level: u32| {
            let [width, height, depth] = self.extent;
            let depth = if self.flags & LAYERED_OR_CUBEMAP != 0 { depth } else { depth >> level };
            [width >> level, height >> level, depth]
                .iter()
                .fold(self.bits_per_element(), |bits, side| bits.saturating_mul(*side.max(&1)))
        };
        // The driver stops at the level that is one element wide.
        let most_levels =
            u64::BITS - self.extent.iter().fold(1, |longest, side| longest | side).leading_zeros();
        (0..levels.clamp(1, most_levels)).map(level_bits).fold(0, u64::saturating_add) / 8
    }
}

const fn create<const DIMENSIONS: usize, const MIPMAPPED: bool>() -> Handler {
    fn size(call: &Call<'_>, dimensions: usize, mipmapped: bool) -> u64 {
        Shape::read(call, dimensions).bytes(if mipmapped { call.argument(2) as u32 } else { 1 })
    }
    Handler::allocating(
        |call| {
            memory::add(
                call,
                Kind::Array,
                Namespace::Array,
                call.field(0, 0),
                size(call, DIMENSIONS, MIPMAPPED),
            )
        },
        |call, is_valid| Request {
            kind: Kind::Array,
            size: is_valid.then(|| size(call, DIMENSIONS, MIPMAPPED)),
            device: None,
        },
    )
}

pub const CREATE_2D: Handler = create::<2, false>();
pub const CREATE_3D: Handler = create::<3, false>();
pub const CREATE_MIPMAPPED: Handler = create::<3, true>();

pub const DESTROY: Handler =
    Handler::freeing(|call, undo| release_at(Namespace::Array, call.number(0), undo));

/// `(&operations, count, stream)`. An array keeps the memory that is mapped into it alive.
pub const MAP_BACKING: Handler = Handler::after(Family::Resize, |call| {
    const OPERATION_SIZE: usize = 96;
    const MAP: u32 = 1;
    const MIP_TAIL: u32 = 1;
    recorder::if_recording(|recorder| {
        for at in (0..call.argument(1) as u32 as usize).map(|index| index * OPERATION_SIZE) {
            let Some(array) = recorder.driver.find(Namespace::Array, call.field(0, at + 8)) else { continue };
            let mut region = [call.field(0, at + 16); 9];
            region[1..].copy_from_slice(&call.field::<[u32; 8]>(0, at + 24));
            if region[0] == MIP_TAIL {
                // This member of the union has padding after its layer, and is shorter.
                (region[2], region[7], region[8]) = (0, 0, 0);
            }
            let is_map = call.field::<u32>(0, at + 56) == MAP;
            let memory = is_map.then(|| virtual_memory::entry_of(recorder, call.field(0, at + 64))).flatten();
            virtual_memory::set_backing(recorder, array, region, memory);
        }
    });
});
