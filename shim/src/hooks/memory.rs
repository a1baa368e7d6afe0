//! Memory that is named by a pointer and belongs to a context: device, managed, pinned, imported.

use vramwhy_format::Kind;

use super::call::release_at;
use super::capture::NoCapture;
use super::handler::{Family, Handler, Request};
use super::{Call, contexts};
use crate::ledger::Namespace;
use crate::pools::pytorch;
use crate::recorder;

/// Records memory that the current context owns.
pub fn add(call: &Call<'_>, kind: Kind, namespace: Namespace, address: u64, size: u64) {
    if address == 0 {
        return;
    }
    let current = contexts::CurrentContext::get();
    call.record(|recorder, entry| {
        let context = current.entry(recorder, &entry);
        let mut entry = entry.of(kind, current.device, size).at(namespace, address);
        entry.context = context;
        recorder.add(entry);
    });
    pytorch::expect_segment();
}

fn request(kind: Kind, size: u64) -> Request {
    Request { kind, size: Some(size), device: None }
}

pub const ALLOC: Handler = Handler::allocating(
    |call| add(call, Kind::Device, Namespace::Pointer, call.output(0), call.number(1)),
    |call, _| request(Kind::Device, call.number(1)),
);

/// `(&pointer, &pitch, width, height, ...)`. A failure never learns the pitch.
pub const ALLOC_PITCH: Handler = Handler::allocating(
    |call| {
        add(
            call,
            Kind::Device,
            Namespace::Pointer,
            call.output(0),
            call.output(1).saturating_mul(call.number(3)),
        )
    },
    |call, _| request(Kind::Device, call.number(2).saturating_mul(call.number(3))),
);

pub const ALLOC_MANAGED: Handler = Handler::allocating(
    |call| add(call, Kind::Managed, Namespace::Pointer, call.output(0), call.number(1)),
    |call, _| request(Kind::Managed, call.number(1)),
);

pub const FREE: Handler = Handler::freeing(|call, undo| release_at(Namespace::Pointer, call.number(0), undo));

pub const ALLOC_HOST: Handler = Handler::allocating(
    |call| add(call, Kind::Pinned, Namespace::Host, call.field(0, 0), call.number(1)),
    |call, _| request(Kind::Pinned, call.number(1)),
);

pub const REGISTER_HOST: Handler = Handler::allocating(
    |call| add(call, Kind::Registered, Namespace::Host, call.number(0), call.number(1)),
    |call, _| request(Kind::Registered, call.number(1)),
);

pub const FREE_HOST: Handler =
    Handler::freeing(|call, undo| release_at(Namespace::Host, call.number(0), undo));

fn size_of_import(address: u64) -> u64 {
    NoCapture::get().and_then(|no_capture| no_capture.size_of_allocation(address)).unwrap_or(0)
}

/// The handle is 64 bytes, passed by value. Opening it again gives the same pointer, and counts up.
pub const IPC_OPEN: Handler = Handler::after(Family::Allocate, |call| {
    let address = call.output(0);
    let reopened = recorder::if_recording(|recorder| {
        let id = recorder.driver.find(Namespace::Pointer, address)?;
        (recorder.driver.get(id)?.kind == Kind::Borrowed).then(|| recorder.driver.retain(id))
    });
    if reopened.flatten().is_none() {
        add(call, Kind::Borrowed, Namespace::Pointer, address, size_of_import(address));
    }
})
.with_stack_words(8);

pub const IMPORT_POINTER: Handler = Handler::after(Family::Allocate, |call| {
    add(call, Kind::Borrowed, Namespace::Pointer, call.output(0), size_of_import(call.output(0)));
});

/// `(&pointer, memory, &{offset, size})`.
pub const MAP_EXTERNAL: Handler = Handler::after(Family::Allocate, |call| {
    add(call, Kind::Borrowed, Namespace::Pointer, call.output(0), call.field(2, 8))
});
