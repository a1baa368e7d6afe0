//! Memory that is named by a pointer and belongs to a context: device, managed, pinned, imported.

use vramwhy_format::Kind;

use super::call::{Call, release_at};
use super::contexts::CurrentContext;
use super::handler::{Family, Handler, Request};
use crate::cuda::abi;
use crate::cuda::capture::NoCapture;
use crate::ledger::Namespace;
use crate::{pools, recorder};

/// Records memory that the current context owns.
pub fn add(call: &Call<'_>, kind: Kind, namespace: Namespace, address: u64, size: u64) {
    if address == 0 {
        return;
    }
    let current = CurrentContext::get();
    call.record(|recorder, entry| {
        let context = current.entry(recorder, &entry);
        let mut entry = entry.of(kind, current.device, size).at(namespace, address);
        entry.context = context;
        recorder.add(entry);
    });
    pools::expect_segment();
}

/// # Safety
/// The call must be a successful `(&pointer, size, ...)`.
unsafe fn add_output(call: &Call<'_>, kind: Kind, namespace: Namespace) {
    // SAFETY: the caller's promise.
    add(call, kind, namespace, unsafe { call.output(0) }, call.number(1));
}

fn request(kind: Kind, size: u64) -> Request {
    Request { kind, size: Some(size), device: None }
}

pub const ALLOC: Handler = Handler::allocating(
    // SAFETY: the arguments are `(&pointer, size)`.
    |call| unsafe { add_output(call, Kind::Device, Namespace::Pointer) },
    |call, _| request(Kind::Device, call.number(1)),
);

/// `(&pointer, &pitch, width, height, ...)`. A failed call gives no pitch.
pub const ALLOC_PITCH: Handler = Handler::allocating(
    |call| {
        // SAFETY: the call has written both.
        let [address, pitch] = [0, 1].map(|index| unsafe { call.output(index) });
        add(call, Kind::Device, Namespace::Pointer, address, pitch.saturating_mul(call.number(3)));
    },
    |call, _| request(Kind::Device, call.number(2).saturating_mul(call.number(3))),
);

pub const ALLOC_MANAGED: Handler = Handler::allocating(
    // SAFETY: the arguments are `(&pointer, size, flags)`.
    |call| unsafe { add_output(call, Kind::Managed, Namespace::Pointer) },
    |call, _| request(Kind::Managed, call.number(1)),
);

pub const FREE: Handler = Handler::freeing(|call, undo| release_at(Namespace::Pointer, call.number(0), undo));

pub const ALLOC_HOST: Handler = Handler::allocating(
    // SAFETY: the arguments are `(&pointer, size, ...)`.
    |call| unsafe { add_output(call, Kind::Pinned, Namespace::Host) },
    |call, _| request(Kind::Pinned, call.number(1)),
);

pub const REGISTER_HOST: Handler = Handler::allocating(
    |call| add(call, Kind::Registered, Namespace::Host, call.number(0), call.number(1)),
    |call, _| request(Kind::Registered, call.number(1)),
);

pub const FREE_HOST: Handler =
    Handler::freeing(|call, undo| release_at(Namespace::Host, call.number(0), undo));

fn add_import(call: &Call<'_>, address: u64) {
    let size = NoCapture::get().and_then(|no_capture| no_capture.size_of_allocation(address));
    add(call, Kind::Borrowed, Namespace::Pointer, address, size.unwrap_or(0));
}

/// The handle is passed by value. Opening it again gives the same pointer, and adds a reference.
pub const IPC_OPEN: Handler = Handler::after(Family::Allocate, |call| {
    // SAFETY: the call has written the pointer.
    let address = unsafe { call.output(0) };
    let was_open = recorder::if_recording(|recorder| {
        let Some(id) = recorder.driver.find(Namespace::Pointer, address) else { return false };
        let is_borrowed = recorder.driver.get(id).is_some_and(|known| known.kind == Kind::Borrowed);
        if is_borrowed {
            recorder.driver.retain(id);
        }
        is_borrowed
    });
    if was_open != Some(true) {
        add_import(call, address);
    }
})
.with_stack_words(abi::IPC_HANDLE_WORDS);

pub const IMPORT_POINTER: Handler = Handler::after(Family::Allocate, |call| {
    // SAFETY: the call has written the pointer.
    add_import(call, unsafe { call.output(0) });
});

/// `(&pointer, memory, &description)`.
pub const MAP_EXTERNAL: Handler = Handler::after(Family::Allocate, |call| {
    // SAFETY: the call has written the pointer.
    let address = unsafe { call.output(0) };
    // SAFETY: the call has read the description.
    let size = unsafe { call.field(2, abi::EXTERNAL_BUFFER_SIZE_OFFSET) };
    add(call, Kind::Borrowed, Namespace::Pointer, address, size);
});
