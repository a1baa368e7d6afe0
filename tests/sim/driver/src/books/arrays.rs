//! Arrays and mipmapped arrays: device memory with a handle and no address.

use simgpu_common::abi::{ArrayShape, Handle, ensure};
use simgpu_common::status::*;

use super::contexts::Owner;
use super::vmm::MemoryId;
use super::{Books, PAGE, Place, round_up};

const LAYERED_OR_CUBEMAP: u32 = 0x1 | 0x4;
const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;

pub struct Array {
    pub owner: Owner,
    pub shape: ArrayShape,
    /// What the elements take, whether or not anything backs them.
    pub required_bytes: usize,
    /// Zero for a view, and for an array that is backed later or by someone else.
    pub own_bytes: usize,
    /// For a mipmapped array, a view of each level.
    pub levels: Vec<Handle>,
    bound: Vec<MemoryId>,
}

fn bytes_of(shape: ArrayShape) -> Result<usize> {
    let channel_bytes: usize = match shape.format {
        0x01 | 0x08 => 1,
        0x02 | 0x09 | 0x10 => 2,
        0x03 | 0x0a | 0x20 => 4,
        _ => return Err(INVALID_VALUE),
    };
    ensure(shape.width > 0 && matches!(shape.channels, 1 | 2 | 4))?;
    let factors = [shape.width, shape.height.max(1), shape.depth.max(1), shape.channels as usize];
    factors.into_iter().try_fold(channel_bytes, usize::checked_mul).ok_or(INVALID_VALUE)
}

fn level_of(shape: ArrayShape, level: u32) -> ArrayShape {
    let shrink = |extent: usize| (extent >> level).max(extent.min(1));
    let depth = if shape.flags & LAYERED_OR_CUBEMAP == 0 { shrink(shape.depth) } else { shape.depth };
    ArrayShape { width: shrink(shape.width), height: shrink(shape.height), depth, ..shape }
}

impl Books {
    /// `level_count` is `None` for a plain array.
    pub fn create_array(
        &mut self,
        shape: ArrayShape,
        level_count: Option<u32>,
        borrowed: bool,
    ) -> Result<Handle> {
        let owner = self.current()?;
        self.forbid_during_capture()?;
        bytes_of(shape)?;
        let depth = if shape.flags & LAYERED_OR_CUBEMAP == 0 { shape.depth } else { 0 };
        let most_levels = 1 + shape.width.max(shape.height).max(depth).ilog2();
        let shapes = (0..level_count.unwrap_or(1).clamp(1, most_levels)).map(|level| level_of(shape, level));
        let required_bytes = shapes.clone().map(bytes_of).sum::<Result<usize>>()?;
        let own_bytes = if borrowed || shape.flags & SPARSE_OR_DEFERRED != 0 { 0 } else { required_bytes };
        self.charge(Place::Device(owner.device), round_up(own_bytes, PAGE)?)?;

        let mut add = |shape, own_bytes, levels| {
            let handle = self.new_handle();
            self.arrays
                .insert(handle, Array { owner, shape, required_bytes, own_bytes, levels, bound: Vec::new() });
            handle
        };
        let levels =
            shapes.filter(|_| level_count.is_some()).map(|shape| add(shape, 0, Vec::new())).collect();
        Ok(add(shape, own_bytes, levels))
    }

    pub fn array(&mut self, handle: Handle) -> Result<&mut Array> {
        self.arrays.get_mut(&handle).ok_or(INVALID_HANDLE)
    }

    pub fn destroy_array(&mut self, handle: Handle) -> Result {
        self.unbind_array(handle)?;
        let array = self.arrays.remove(&handle).ok_or(INVALID_HANDLE)?;
        for level in &array.levels {
            self.arrays.remove(level);
        }
        self.refund(Place::Device(array.owner.device), array.own_bytes.next_multiple_of(PAGE));
        Ok(())
    }

    pub(super) fn destroy_arrays_of(&mut self, context: Handle) {
        let owned = self.arrays.iter().filter(|(_, array)| array.owner.context == context);
        for handle in owned.map(|(&handle, _)| handle).collect::<Vec<_>>() {
            // A level may already have gone with its mipmapped array.
            let _ = self.destroy_array(handle);
        }
    }

    pub fn bind_array(&mut self, handle: Handle, memory_handle: Handle) -> Result {
        let memory = self.vmm.memory_of(memory_handle)?;
        self.array(handle)?.bound.push(memory);
        self.vmm.hold(memory);
        Ok(())
    }

    /// Regions are not tracked: this unbinds the whole array.
    pub fn unbind_array(&mut self, handle: Handle) -> Result {
        std::mem::take(&mut self.array(handle)?.bound).into_iter().for_each(|memory| self.let_go(memory));
        Ok(())
    }
}
