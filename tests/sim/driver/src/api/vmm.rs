//! Virtual memory management and multicast objects.

use super::prelude::*;
use crate::books::vmm::Origin;

#[repr(C)]
struct MulticastProperties {
    device_count: u32,
    bytes: usize,
}

fn bind_memory(multicast: Handle, offset: usize, memory: Handle) -> Result {
    with_books(|books| books.bind_multicast(multicast, offset, books.vmm.memory_of(memory)?))
}

fn bind_address(multicast: Handle, offset: usize, address: Address) -> Result {
    with_books(|books| match books.vmm.mapping_at(address) {
        Some((_, mapping)) => books.bind_multicast(multicast, offset, mapping.memory),
        None => ensure(books.multicast(multicast).is_ok() && books.containing(address).is_some()),
    })
}

entry_points! {
    [cuMemAddressReserve 10020]
    (out: Out<Address>, bytes: usize, alignment: usize, _hint: Address, _flags: u64) {
        answer(out, |books| books.reserve_addresses(bytes, alignment))
    }
    [cuMemAddressFree 10020] (address: Address, bytes: usize) {
        with_books(|books| books.free_addresses(address, bytes))
    }
    [cuMemCreate 10020] (out: Out<Handle>, bytes: usize, placement: In<Placement>, _flags: u64) {
        let placement = required(placement)?;
        ensure(placement.allocation_type == PINNED_TYPE)?;
        answer(out, |books| books.create_memory(bytes, Origin::Created(placement.place(books)?)))
    }
    [cuMemRelease 10020] (handle: Handle) { with_books(|books| books.release_handle(handle)) }
    [cuMemMap 10020] (address: Address, bytes: usize, offset: usize, handle: Handle, _flags: u64) {
        ensure(offset == 0)?;
        with_books(|books| books.map(address, bytes, handle))
    }
    [cuMemUnmap 10020] (address: Address, bytes: usize) { with_books(|books| books.unmap(address, bytes)) }
    [cuMemSetAccess 10020] (address: Address) {
        with_books(|books| ensure(books.vmm.mapping_at(address).is_some()))
    }
    [cuMemRetainAllocationHandle 11000] (out: Out<Handle>, address: Address) {
        answer(out, |books| books.retain_handle(address))
    }
    [cuMemGetAllocationGranularity 10020, cuMulticastGetGranularity 12010] (out: Out<usize>) {
        put(out, PAGE)
    }
    [cuMemGetAllocationPropertiesFromHandle 10020] (out: Out<Placement>, handle: Handle) {
        answer(out, |books| match books.vmm.memories[&books.vmm.memory_of(handle)?].origin {
            Origin::Created(place) => Ok(Placement::of(place)),
            Origin::Imported | Origin::Multicast => Ok(Placement::of(Place::Device(0))),
        })
    }

    [cuMulticastCreate 12010] (out: Out<Handle>, properties: In<MulticastProperties>) {
        answer(out, |books| books.create_memory(required(properties)?.bytes, Origin::Multicast))
    }
    [cuMulticastAddDevice 12010] (multicast: Handle, device: Device) {
        with_books(|books| books.card(device).and(books.multicast(multicast).map(drop)))
    }
    [cuMulticastBindMem 12010] (multicast: Handle, offset: usize, memory: Handle) {
        bind_memory(multicast, offset, memory)
    }
    [cuMulticastBindMem_v2 13010] (multicast: Handle, _device: Device, offset: usize, memory: Handle) {
        bind_memory(multicast, offset, memory)
    }
    [cuMulticastBindAddr 12010] (multicast: Handle, offset: usize, address: Address) {
        bind_address(multicast, offset, address)
    }
    [cuMulticastBindAddr_v2 13010] (multicast: Handle, _device: Device, offset: usize, address: Address) {
        bind_address(multicast, offset, address)
    }
    [cuMulticastUnbind 12010] (multicast: Handle, _device: Device, offset: usize, bytes: usize) {
        with_books(|books| books.unbind_multicast(multicast, offset, bytes))
    }
}
