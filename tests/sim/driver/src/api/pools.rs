//! Stream-ordered allocation and its pools.

use std::ffi::c_void;

use super::prelude::*;
use crate::books::capture::StreamId;

const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const RESERVED_HIGH: u32 = 6;
const USED: u32 = 7;
const USED_HIGH: u32 = 8;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PoolProperties {
    pub placement: Placement,
    windows_only: Unused,
    max_bytes: usize,
    rest: [u8; 56],
}

impl PoolProperties {
    pub fn of(place: Place) -> PoolProperties {
        PoolProperties { placement: Placement::of(place), windows_only: 0, max_bytes: 0, rest: [0; 56] }
    }
}

fn allocate(out: Out<Address>, bytes: usize, pool: Option<Handle>, stream: StreamId) -> Result {
    answer(out, |books| {
        let device = books.stream_owner(stream)?.device;
        let pool = pool.unwrap_or_else(|| books.current_pool(Place::Device(device)));
        let place = books.pool(pool)?.place;
        match books.destination(stream)? {
            _ if bytes == 0 => Ok(0),
            Some(graph) => Ok(books.add_allocation_node(graph, bytes, place)?.1),
            None => books.allocate_from_pool(pool, bytes, device),
        }
    })
}

fn on_device(device: Device, books: &Books) -> Result<Place> {
    books.card(device).map(|_| Place::Device(device))
}

entry_points! {
    [cuMemAllocAsync 11020, cuMemAllocAsync_ptsz 11020] (out: Out<Address>, bytes: usize, stream: StreamArg) {
        allocate(out, bytes, None, stream.id(PER_THREAD))
    }
    [cuMemAllocFromPoolAsync 11020, cuMemAllocFromPoolAsync_ptsz 11020]
    (out: Out<Address>, bytes: usize, pool: Handle, stream: StreamArg) {
        allocate(out, bytes, Some(pool), stream.id(PER_THREAD))
    }
    [cuMemFreeAsync 11020, cuMemFreeAsync_ptsz 11020] (address: Address, stream: StreamArg) {
        with_books(|books| match books.destination(stream.id(PER_THREAD))? {
            Some(graph) if address != 0 => books.add_node(graph, books.graphs.free_node(address)?).map(drop),
            _ => books.free_device_memory(address),
        })
    }

    [cuMemPoolCreate 11020] (out: Out<Handle>, properties: In<PoolProperties>) {
        let properties = required(properties)?;
        answer(out, |books| Ok(books.create_pool(properties.placement.place(books)?, properties.max_bytes)))
    }
    [cuMemPoolDestroy 11020] (pool: Handle) { with_books(|books| books.destroy_pool(pool)) }
    [cuMemPoolTrimTo 11020] (pool: Handle, keep: usize) { with_books(|books| books.trim_pool(pool, keep)) }
    [cuMemPoolSetAccess 11020] (pool: Handle) { with_books(|books| books.pool(pool).map(drop)) }
    [cuMemPoolGetAttribute 11020] (pool: Handle, attribute: u32, out: *mut c_void) {
        let value = with_books(|books| {
            books.forbid_during_capture()?;
            let pool = books.pool(pool)?;
            match attribute {
                1..RELEASE_THRESHOLD => Ok(1),
                RELEASE_THRESHOLD => Ok(pool.release_threshold),
                RESERVED => Ok(pool.reserve.reserved),
                RESERVED_HIGH => Ok(pool.reserve.reserved_high),
                USED => Ok(pool.reserve.used),
                USED_HIGH => Ok(pool.reserve.used_high),
                _ => Err(INVALID_VALUE),
            }
        })?;
        // SAFETY: the reuse policies, which come first, are documented as ints, and the rest as 64 bits.
        unsafe {
            match attribute {
                ..RELEASE_THRESHOLD => put(out.cast::<i32>().as_mut(), value as i32),
                _ => put(out.cast::<usize>().as_mut(), value),
            }
        }
    }
    [cuMemPoolSetAttribute 11020] (pool: Handle, attribute: u32, value: *const c_void) {
        with_books(|books| {
            let pool = books.pool(pool)?;
            match attribute {
                1..RELEASE_THRESHOLD => {}
                RELEASE_THRESHOLD => {
                    // SAFETY: the threshold is documented as 64 bits.
                    pool.release_threshold = *required(unsafe { value.cast::<usize>().as_ref() })?;
                }
                RESERVED_HIGH => pool.reserve.reserved_high = pool.reserve.reserved,
                USED_HIGH => pool.reserve.used_high = pool.reserve.used,
                _ => return Err(INVALID_VALUE),
            }
            Ok(())
        })
    }

    [cuDeviceGetDefaultMemPool 11020] (out: Out<Handle>, device: Device) {
        answer(out, |books| Ok(books.default_pool(on_device(device, books)?)))
    }
    [cuDeviceGetMemPool 11020] (out: Out<Handle>, device: Device) {
        answer(out, |books| Ok(books.current_pool(on_device(device, books)?)))
    }
    [cuDeviceSetMemPool 11020] (device: Device, pool: Handle) {
        with_books(|books| books.choose_pool(on_device(device, books)?, pool))
    }
    [cuMemGetDefaultMemPool 13000] (out: Out<Handle>, location: In<Location>, allocation_type: u32) {
        answer(out, |books| Ok(books.default_pool(required(location)?.place(allocation_type, books)?)))
    }
    [cuMemGetMemPool 13000] (out: Out<Handle>, location: In<Location>, allocation_type: u32) {
        answer(out, |books| Ok(books.current_pool(required(location)?.place(allocation_type, books)?)))
    }
    [cuMemSetMemPool 13000] (location: In<Location>, allocation_type: u32, pool: Handle) {
        with_books(|books| books.choose_pool(required(location)?.place(allocation_type, books)?, pool))
    }
}
