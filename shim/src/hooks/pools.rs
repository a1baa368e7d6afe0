//! Stream-ordered allocation. A pool keeps what is freed into it, and gives it back at a
//! synchronisation, so its reserve is measured instead of derived.

use vramwhy_format::Kind;

use super::call::release_at;
use super::effect::{Effect, Failures, Family, Request};
use super::{Call, capture, driver, graphs, measure, torch};
use crate::ledger::{Place, Space};
use crate::recorder;

const MANAGED_ALLOCATION: u32 = 2;

/// Reads a `CUmemLocation`. `None` for a type that names no device and is not known to be the host.
pub fn place_of([location_type, id]: [u32; 2], allocation_type: u32) -> Option<Place> {
    match location_type {
        _ if allocation_type == MANAGED_ALLOCATION => Some(Place::Managed),
        1 => Some(Place::Device(id)),
        2..=4 => Some(Place::Host),
        // A locality domain: part of a device, whose ordinal is the low byte.
        6 => Some(Place::Device(id & 0xff)),
        _ => None,
    }
}

/// Reads the struct that argument `index` points to. Properties of pools and of physical memory
/// both begin with an allocation type, a handle type and a location.
pub fn place_in_properties(call: &Call<'_>, index: usize, offset: usize) -> Option<Place> {
    place_of(call.field(index, offset + 8), call.field(index, offset))
}

fn device_of(stream: usize) -> Option<u32> {
    let context = driver::context_of_stream(stream);
    let known = recorder::if_recording(|recorder| recorder.objects.context_devices.get(&context?).copied());
    known.flatten().or_else(driver::current_device)
}

/// Which pool a call allocates from, where known, and where that pool keeps its memory.
fn source(stream: usize, named_pool: Option<u64>) -> (Option<u64>, Option<Place>) {
    let device = device_of(stream);
    let pool = named_pool.or_else(|| driver::current_pool(device?));
    let place = recorder::if_recording(|recorder| recorder.objects.pool_places.get(&pool?).copied());
    (pool, place.flatten().or(device.map(Place::Device)))
}

fn allocated(call: &Call<'_>, stream: usize, named_pool: Option<u64>) {
    let (address, size) = (call.output(0), call.number(1));
    if address == 0 {
        return;
    }
    let (pool, place) = source(stream, named_pool);
    if capture::includes(stream) {
        return graphs::declare(call, place, address, size);
    }
    let (kind, device) = place.map_or((Kind::Pooled, None), |place| place.describe(Kind::Pooled));
    call.record(|recorder, entry| {
        let mut entry = entry.of(kind, device, size).at(Space::Pointer, address);
        entry.allocation.parent = pool.unwrap_or(0);
        recorder.add(entry);
        if let (Some(device), Some(pool)) = (device, pool) {
            recorder.objects.pool_reserves.entry((device, pool)).or_default();
        }
    });
    torch::expect_segment();
    measure::read_pools();
}

fn request(call: &Call<'_>, stream: Option<usize>, named_pool: Option<u64>) -> Request {
    let place = stream.and_then(|stream| source(stream, named_pool).1);
    let (kind, device) = place.map_or((Kind::Pooled, None), |place| place.describe(Kind::Pooled));
    Request { kind, size: Some(call.number(1)), device }
}

/// `(&pointer, size, stream)`.
pub const ALLOC: Effect = Effect::allocating(
    |call| allocated(call, call.stream(2), None),
    |call, is_valid| request(call, is_valid.then(|| call.stream(2)), None),
);

/// `(&pointer, size, pool, stream)`.
pub const ALLOC_FROM: Effect = Effect::allocating(
    |call| allocated(call, call.stream(3), Some(call.number(2))),
    |call, is_valid| request(call, is_valid.then(|| call.stream(3)), Some(call.number(2))),
);

/// `(pointer, stream)`. Under capture it makes a node, which frees when the graph is launched.
pub const FREE: Effect = Effect::freeing(|call, undo| {
    if !capture::includes(call.stream(1)) {
        release_at(Space::Pointer, call.number(0), undo);
    }
});

fn remember(call: &Call<'_>, place: Option<Place>) {
    recorder::record(|recorder| {
        recorder.objects.pool_places.extend(place.map(|place| (call.output(0), place)))
    });
}

pub const CREATE: Effect =
    Effect::noting(|call| remember(call, place_in_properties(call, 1, 0))).recording(Failures::OutOfMemory);

/// `(&pool, device)`. A device's current pool may be one that was created elsewhere.
pub const OF_DEVICE: Effect = Effect::noting(|call| {
    let place = Place::Device(call.argument(1) as u32);
    recorder::record(|recorder| *recorder.objects.pool_places.entry(call.output(0)).or_insert(place));
});

/// `(&pool, &location, allocation type)`.
pub const OF_LOCATION: Effect =
    Effect::noting(|call| remember(call, place_of(call.field(1, 0), call.argument(2) as u32)));

/// The handle must not be used again, so the pool is forgotten first. Its live allocations still count.
pub const DESTROY: Effect = Effect {
    before: Some(|call, undo| {
        undo.forgotten = recorder::if_recording(|recorder| {
            recorder.objects.forget_pool(call.number(0), &mut recorder.journal)
        });
        capture::let_queries_finish();
    }),
    ..Effect::new(Family::Resize).recording(Failures::Ignored)
};

/// Not of the family `Resize`: a thread can wait in a synchronisation for minutes, and no reading
/// would be taken meanwhile.
pub const MAY_SHRINK: Effect = Effect::noting(|_| measure::read_pools()).recording(Failures::OutOfMemory);
