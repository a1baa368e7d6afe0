//! Reads where a memory pool, a graph's allocation or physical memory is to be.

use super::call::Call;
use crate::cuda::abi;
use crate::ledger::Location;

/// Reads the `CUmemLocation` at `offset` in what the argument `index` points to. `None` for a type that
/// names no device and is not known to be the host.
///
/// # Safety
/// As for [`Call::field`].
pub unsafe fn read(call: &Call<'_>, index: usize, offset: usize, allocation_type: u32) -> Option<Location> {
    if allocation_type == abi::ALLOCATION_TYPE_MANAGED {
        return Some(Location::Managed);
    }
    // SAFETY: the caller's promise.
    let field = |within| unsafe { call.field::<u32>(index, offset + within) };
    let id = field(abi::LOCATION_ID_OFFSET);
    match field(abi::LOCATION_TYPE_OFFSET) {
        abi::LOCATION_DEVICE => Some(Location::Device(id)),
        abi::LOCATION_HOST | abi::LOCATION_HOST_NUMA | abi::LOCATION_HOST_NUMA_CURRENT => {
            Some(Location::Host)
        }
        abi::LOCATION_LOCALITY_DOMAIN => Some(Location::Device(id & 0xff)),
        _ => None,
    }
}

/// # Safety
/// The driver must have accepted the argument `index`, which has a `CUmemPoolProps` at `offset`.
pub unsafe fn in_pool_properties(call: &Call<'_>, index: usize, offset: usize) -> Option<Location> {
    // SAFETY: the caller's promise.
    unsafe {
        let allocation_type = call.field(index, offset + abi::POOL_PROPERTIES_TYPE_OFFSET);
        read(call, index, offset + abi::POOL_PROPERTIES_LOCATION_OFFSET, allocation_type)
    }
}

/// # Safety
/// The driver must have accepted the argument `index`, which points to a `CUmemAllocationProp`.
pub unsafe fn in_physical_properties(call: &Call<'_>, index: usize) -> Option<Location> {
    // SAFETY: the caller's promise.
    unsafe {
        let allocation_type = call.field(index, abi::PHYSICAL_PROPERTIES_TYPE_OFFSET);
        read(call, index, abi::PHYSICAL_PROPERTIES_LOCATION_OFFSET, allocation_type)
    }
}
