//! Questions about an address.

use std::ffi::c_void;

use super::prelude::*;
use crate::books::allocations::Kind;
use crate::books::vmm::Origin;

const HOST_MEMORY: u32 = 1;
const DEVICE_MEMORY: u32 = 2;

#[derive(Default)]
struct Facts {
    address: Address,
    start: Address,
    bytes: usize,
    memory_type: u32,
    managed: bool,
    device: Device,
    context: Handle,
    pool: Handle,
}

fn facts_about(address: Address, books: &Books) -> Option<Facts> {
    let memory_type = |on_host| if on_host { HOST_MEMORY } else { DEVICE_MEMORY };
    if let Some((start, allocation)) = books.containing(address) {
        let pool = if let Kind::Pool(pool) = allocation.kind { pool } else { 0 };
        let pool_place = books.pools.all.get(&pool).map(|pool| pool.place);
        let on_host =
            matches!(allocation.kind, Kind::Pinned | Kind::Registered) || pool_place == Some(Place::Pinned);
        return Some(Facts {
            address,
            start,
            bytes: allocation.bytes,
            memory_type: memory_type(on_host),
            managed: allocation.kind == Kind::Managed || pool_place == Some(Place::Elsewhere),
            device: allocation.device,
            context: allocation.context.unwrap_or(0),
            pool,
        });
    }
    let (start, mapping) = books.vmm.mapping_at(address)?;
    let origin = books.vmm.memories[&mapping.memory].origin;
    let device = if let Origin::Created(Place::Device(device)) = origin { device } else { 0 };
    let memory_type = memory_type(origin == Origin::Created(Place::Pinned));
    Some(Facts { address, start, bytes: mapping.bytes, memory_type, device, ..Facts::default() })
}

fn known(address: Address) -> Result<Facts> {
    with_books(|books| facts_about(address, books).ok_or(INVALID_VALUE))
}

/// # Safety
/// `out` is null, or points to the type that CUDA documents for the attribute.
unsafe fn put_attribute(out: *mut c_void, attribute: u32, facts: &Facts) -> Result {
    let on_host = facts.memory_type == HOST_MEMORY || facts.managed;
    // SAFETY: the caller's promise, with the width of each attribute as documented.
    let (wide, narrow) = unsafe {
        (|value| put(out.cast::<usize>().as_mut(), value), |value| put(out.cast::<u32>().as_mut(), value))
    };
    match attribute {
        1 => wide(facts.context),
        2 => narrow(facts.memory_type),
        3 => wide(facts.address),
        4 => wide(if on_host { facts.address } else { 0 }),
        7 | 11 | 19 => wide(facts.start), // the start doubles as the buffer's id
        8 => narrow(facts.managed.into()),
        9 => narrow(facts.device as u32),
        12 | 18 => wide(facts.bytes),
        17 => wide(facts.pool),
        _ => Err(NOT_SUPPORTED),
    }
}

entry_points! {
    [cuMemGetAddressRange_v2 3020] (start: Out<Address>, bytes: Out<usize>, address: Address) {
        let facts = with_books(|books| facts_about(address, books).ok_or(NOT_FOUND))?;
        put_if_wanted(start, facts.start);
        put_if_wanted(bytes, facts.bytes);
        Ok(())
    }
    [cuPointerGetAttribute 4000] (out: *mut c_void, attribute: u32, address: Address) {
        // SAFETY: the API requires the attribute's type.
        unsafe { put_attribute(out, attribute, &known(address)?) }
    }
    [cuPointerGetAttributes 7000]
    (count: u32, mut attributes: Items<u32>, mut outs: Items<*mut c_void>, address: Address) {
        let facts = with_books(|books| Ok(facts_about(address, books).unwrap_or_default()))?;
        // SAFETY: the API requires `count` attributes, and a pointer of the right type for each.
        unsafe {
            let mut pairs = attributes.slice(count as usize)?.iter().zip(outs.slice(count as usize)?);
            pairs.try_for_each(|(&attribute, &mut out)| put_attribute(out, attribute, &facts))
        }
    }
    [cuPointerSetAttribute 6000] (_value: Unused, _attribute: u32, address: Address) {
        known(address).map(drop)
    }
}
