//! Stream-ordered allocation. A pool keeps what is freed into it, and gives it back at a
//! synchronisation, so its reserve is measured instead of derived.

use vramwhy_format::Kind;

use super::call::release_at;
use super::handler::{Failures, Family, Handler, Request};
use super::{Call, capture, graphs};
use crate::cuda::query;
use crate::ledger::{Location, Namespace};
use crate::measure;
use crate::pools::pytorch;
use crate::recorder;

const MANAGED_ALLOCATION: u32 = 2;

/// Reads a `CUmemLocation`. `None` for a type that names no device and is not known to be the host.
pub fn location_of([location_type, id]: [u32; 2], allocation_type: u32) -> Option<Location> {
    match location_type {
        _ if allocation_type == MANAGED_ALLOCATION => Some(Location::Managed),
        1 => Some(Location::Device(id)),
        2..=4 => Some(Location::Host),
        // A locality domain: part of a device, whose ordinal is the low byte.
        6 => Some(Location::Device(id & 0xff)),
        _ => None,
    }
}

/// Reads the struct that argument `index` points to. Properties of pools and of physical memory
/// both begin with an allocation type, a handle type and a location.
pub fn location_in_properties(call: &Call<'_>, index: usize, offset: usize) -> Option<Location> {
    location_of(call.field(index, offset + 8), call.field(index, offset))
}

fn device_of(stream: usize) -> Option<u32> {
    let context = query::context_of_stream(stream);
    let known = recorder::if_recording(|recorder| recorder.objects.context_devices.get(&context?).copied());
    known.flatten().or_else(query::current_device)
}

/// Which pool a call allocates from, where known, and where that pool keeps its memory.
fn source(stream: usize, named_pool: Option<u64>) -> (Option<u64>, Option<Location>) {
    let device = device_of(stream);
    let pool = named_pool.or_else(|| query::current_memory_pool(device?));
    let location =
        recorder::if_recording(|recorder| recorder.objects.memory_pool_locations.get(&pool?).copied());
    (pool, location.flatten().or(device.map(Location::Device)))
}

fn allocated(call: &Call<'_>, stream: usize, named_pool: Option<u64>) {
    let (address, size) = (call.output(0), call.number(1));
    if address == 0 {
        return;
    }
    let (pool, location) = source(stream, named_pool);
    if capture::includes(stream) {
        return graphs::declare(call, location, address, size);
    }
    let (kind, device) = location.map_or((Kind::Pooled, None), |location| location.describe(Kind::Pooled));
    call.record(|recorder, entry| {
        let mut entry = entry.of(kind, device, size).at(Namespace::Pointer, address);
        entry.allocation.parent = pool.unwrap_or(0);
        recorder.add(entry);
        if let (Some(device), Some(pool)) = (device, pool) {
            recorder.objects.memory_pool_reserves.entry((device, pool)).or_default();
        }
    });
    pytorch::expect_segment();
    measure::read_memory_pools();
}

fn request(call: &Call<'_>, stream: Option<usize>, named_pool: Option<u64>) -> Request {
    let location = stream.and_then(|stream| source(stream, named_pool).1);
    let (kind, device) = location.map_or((Kind::Pooled, None), |location| location.describe(Kind::Pooled));
    Request { kind, size: Some(call.number(1)), device }
}

/// `(&pointer, size, stream)`.
pub const ALLOC: Handler = Handler::allocating(
    |call| allocated(call, call.stream(2), None),
    |call, is_valid| request(call, is_valid.then(|| call.stream(2)), None),
);

/// `(&pointer, size, pool, stream)`.
pub const ALLOC_FROM: Handler = Handler::allocating(
    |call| allocated(call, call.stream(3), Some(call.number(2))),
    |call, is_valid| request(call, is_valid.then(|| call.stream(3)), Some(call.number(2))),
);

/// `(pointer, stream)`. Under capture it makes a node, which frees when the graph is launched.
pub const FREE: Handler = Handler::freeing(|call, undo| {
    if !capture::includes(call.stream(1)) {
        release_at(Namespace::Pointer, call.number(0), undo);
    }
});

fn remember(call: &Call<'_>, location: Option<Location>) {
    recorder::record(|recorder| {
        recorder.objects.memory_pool_locations.extend(location.map(|location| (call.output(0), location)))
    });
}

pub const CREATE: Handler = Handler::informational(|call| remember(call, location_in_properties(call, 1, 0)))
    .with_failures(Failures::OutOfMemory);

/// `(&pool, device)`. A device's current pool may be one that was created elsewhere.
pub const OF_DEVICE: Handler = Handler::informational(|call| {
    let location = Location::Device(call.argument(1) as u32);
    recorder::record(|recorder| {
        *recorder.objects.memory_pool_locations.entry(call.output(0)).or_insert(location)
    });
});

/// `(&pool, &location, allocation type)`.
pub const OF_LOCATION: Handler =
    Handler::informational(|call| remember(call, location_of(call.field(1, 0), call.argument(2) as u32)));

/// The handle must not be used again, so the pool is forgotten first. Its live allocations still count.
pub const DESTROY: Handler = Handler {
    before: Some(|call, undo| {
        undo.removed_object = recorder::if_recording(|recorder| {
            recorder.objects.remove_memory_pool(call.number(0), &mut recorder.journal)
        });
        capture::wait_for_queries();
    }),
    ..Handler::new(Family::Resize).with_failures(Failures::Ignored)
};

/// Not of the family `Resize`: a thread can wait in a synchronisation for minutes, and no reading
/// would be taken meanwhile.
pub const MAY_SHRINK: Handler =
    Handler::informational(|_| measure::read_memory_pools()).with_failures(Failures::OutOfMemory);
