//! Stream-ordered allocation. A memory pool keeps what is freed into it, and gives it back at a
//! synchronisation, so its reserve is measured instead of derived.

use vramwhy_format::Kind;

use super::call::{Call, release_at};
use super::handler::{Failures, Family, Handler, Request};
use super::{graphs, location};
use crate::cuda::{capture, query};
use crate::ledger::{Location, MemoryPool, Namespace};
use crate::{measure, pools, recorder};

/// The memory pool that a call allocates from, and where that keeps its memory, as far as they are known.
#[derive(Default)]
struct Source {
    handle: Option<u64>,
    location: Option<Location>,
}

impl Source {
    /// # Safety
    /// `stream` must be a valid stream.
    unsafe fn find(stream: usize, named: Option<u64>) -> Self {
        // SAFETY: the caller's promise.
        let context = unsafe { query::context_of_stream(stream) };
        let device =
            recorder::if_recording(|recorder| recorder.objects.context_devices.get(&context?).copied());
        let device = device.flatten().or_else(query::current_device);
        let handle = named.or_else(|| query::current_memory_pool(device?));
        let location =
            recorder::if_recording(|recorder| recorder.objects.memory_pool_locations.get(&handle?).copied());
        Self { handle, location: location.flatten().or(device.map(Location::Device)) }
    }

    fn kind_and_device(&self) -> (Kind, Option<u32>) {
        self.location.map_or((Kind::Pooled, None), |location| location.describe(Kind::Pooled))
    }
}

/// # Safety
/// The call must be a successful `(&pointer, size, ...)` on `stream`.
unsafe fn allocated(call: &Call<'_>, stream: usize, named: Option<u64>) {
    // SAFETY: the caller's promise.
    let address = unsafe { call.output(0) };
    let size = call.number(1);
    if address == 0 {
        return;
    }
    // SAFETY: the driver has accepted the stream.
    let source = unsafe { Source::find(stream, named) };
    // SAFETY: as above.
    if unsafe { query::is_in_capture(stream) } {
        return graphs::declare(call, source.location, address, size);
    }
    let (kind, device) = source.kind_and_device();
    call.record(|recorder, entry| {
        let mut entry = entry.of(kind, device, size).at(Namespace::Pointer, address);
        entry.allocation.parent = source.handle.unwrap_or(0);
        recorder.add(entry);
        if let (Some(device), Some(handle)) = (device, source.handle) {
            recorder.objects.memory_pool_reserves.entry(MemoryPool { device, handle }).or_default();
        }
    });
    pools::expect_segment();
    measure::read_memory_pools();
}

/// # Safety
/// If `is_valid`, `stream` must be a valid stream.
unsafe fn request(call: &Call<'_>, is_valid: bool, stream: usize, named: Option<u64>) -> Request {
    // SAFETY: the caller's promise.
    let source = if is_valid { unsafe { Source::find(stream, named) } } else { Source::default() };
    let (kind, device) = source.kind_and_device();
    Request { kind, size: Some(call.number(1)), device }
}

pub const ALLOC: Handler = Handler::allocating(
    // SAFETY: the arguments are `(&pointer, size, stream)`.
    |call| unsafe { allocated(call, call.stream(2), None) },
    // SAFETY: as above.
    |call, is_valid| unsafe { request(call, is_valid, call.stream(2), None) },
);

pub const ALLOC_FROM: Handler = Handler::allocating(
    // SAFETY: the arguments are `(&pointer, size, pool, stream)`.
    |call| unsafe { allocated(call, call.stream(3), Some(call.number(2))) },
    // SAFETY: as above.
    |call, is_valid| unsafe { request(call, is_valid, call.stream(3), Some(call.number(2))) },
);

/// `(pointer, stream)`. Under capture it makes a node, which frees when the graph is launched.
pub const FREE: Handler = Handler::freeing(|call, undo| {
    // SAFETY: the program is passing this stream to the driver itself.
    if !unsafe { query::is_in_capture(call.stream(1)) } {
        release_at(Namespace::Pointer, call.number(0), undo);
    }
});

fn remember(handle: u64, location: Option<Location>) {
    recorder::record(|recorder| {
        if let Some(location) = location {
            recorder.objects.memory_pool_locations.insert(handle, location);
        }
    });
}

pub const CREATE: Handler = Handler::informational(|call| {
    // SAFETY: the arguments are `(&pool, &properties)`.
    unsafe { remember(call.output(0), location::in_pool_properties(call, 1, 0)) }
})
.with_failures(Failures::OutOfMemory);

/// A device's current memory pool may be one that was created for another location.
pub const OF_DEVICE: Handler = Handler::informational(|call| {
    // SAFETY: the arguments are `(&pool, device)`.
    let handle = unsafe { call.output(0) };
    let location = Location::Device(call.argument(1) as u32);
    recorder::record(|recorder| {
        recorder.objects.memory_pool_locations.entry(handle).or_insert(location);
    });
});

pub const OF_LOCATION: Handler = Handler::informational(|call| {
    // SAFETY: the arguments are `(&pool, &location, allocation type)`.
    unsafe { remember(call.output(0), location::read(call, 1, 0, call.argument(2) as u32)) }
});

/// The handle must not be used again, so it is removed first. The pool's live allocations still count.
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

pub const SYNCHRONIZE: Handler = MAY_SHRINK.with_failures(Failures::OutOfMemoryAndKernels);
