//! Arrays and mipmapped arrays.

use super::prelude::*;

const MAP_OPERATION: u32 = 1;
const DEFERRED_MAPPING: u32 = 0x80;

#[repr(C)]
struct FlatShape {
    width: usize,
    height: usize,
    format: u32,
    channels: u32,
}

#[repr(C)]
struct MapRequest {
    resource_type: u32,
    array: Handle,
    region: [u8; 40],
    operation: u32,
    memory_handle_type: u32,
    memory: Handle,
    rest: [u8; 24],
}

entry_points! {
    [cuArrayCreate_v2 3020] (out: Out<Handle>, shape: In<FlatShape>) {
        let &FlatShape { width, height, format, channels } = required(shape)?;
        let shape = ArrayShape { width, height, depth: 0, format, channels, flags: 0 };
        answer(out, |books| books.create_array(shape, None, false))
    }
    [cuArray3DCreate_v2 3020] (out: Out<Handle>, shape: In<ArrayShape>) {
        answer(out, |books| books.create_array(*required(shape)?, None, false))
    }
    [cuMipmappedArrayCreate 5000] (out: Out<Handle>, shape: In<ArrayShape>, level_count: u32) {
        answer(out, |books| books.create_array(*required(shape)?, Some(level_count), false))
    }
    [cuArrayDestroy 2000, cuMipmappedArrayDestroy 5000] (array: Handle) {
        with_books(|books| books.destroy_array(array))
    }

    [cuMipmappedArrayGetLevel 5000] (out: Out<Handle>, array: Handle, level: u32) {
        answer(out, |books| books.array(array)?.levels.get(level as usize).copied().ok_or(INVALID_VALUE))
    }
    // No format that the simulator accepts has planes.
    [cuArrayGetPlane 11020] () { Err(INVALID_VALUE) }
    [cuArray3DGetDescriptor_v2 3020] (out: Out<ArrayShape>, array: Handle) {
        answer(out, |books| Ok(books.array(array)?.shape))
    }
    [cuArrayGetMemoryRequirements 11060, cuMipmappedArrayGetMemoryRequirements 11060]
    (size_and_alignment: Out<[usize; 2]>, array: Handle, _device: Device) {
        answer(size_and_alignment, |books| {
            let array = books.array(array)?;
            ensure(array.shape.flags & DEFERRED_MAPPING != 0)?;
            Ok([array.required_bytes.next_multiple_of(PAGE), PAGE])
        })
    }
    [cuMemMapArrayAsync 11010, cuMemMapArrayAsync_ptsz 11010]
    (mut requests: Items<MapRequest>, count: u32, stream: StreamArg) {
        // SAFETY: `count` is the length that the caller gave.
        let requests = unsafe { requests.slice(count as usize) }?;
        with_books(|books| {
            books.stream_owner(stream.id(PER_THREAD))?;
            requests.iter().try_for_each(|request| match request.operation {
                MAP_OPERATION => books.bind_array(request.array, request.memory),
                _ => books.unbind_array(request.array),
            })
        })
    }
}
