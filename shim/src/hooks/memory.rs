//! Memory that is named by a pointer and belongs to a context: device, managed, pinned, imported.

use vramwhy_format::Kind;

use super::call::release_at;
use super::capture::Quiet;
use super::effect::{Effect, Family, Request};
use super::{Call, contexts, torch};
use crate::ledger::Space;
use crate::recorder;

/// Records memory that the current context owns.
pub fn add(call: &Call<'_>, kind: Kind, space: Space, address: u64, size: u64) {
    if address == 0 {
        return;
    }
    let current = contexts::Current::ask();
    call.record(|recorder, entry| {
        let context = current.entry(recorder, &entry);
        let mut entry = entry.of(kind, current.device, size).at(space, address);
        entry.context = context;
        recorder.add(entry);
    });
    torch::expect_segment();
}

fn asks(kind: Kind, size: u64) -> Request {
    Request { kind, size: Some(size), device: None }
}

pub const ALLOC: Effect = Effect::allocating(
    |call| add(call, Kind::Device, Space::Pointer, call.output(0), call.number(1)),
    |call, _| asks(Kind::Device, call.number(1)),
);

/// `(&pointer, &pitch, width, height, ...)`. A failure never learns the pitch.
pub const ALLOC_PITCH: Effect = Effect::allocating(
    |call| {
        add(call, Kind::Device, Space::Pointer, call.output(0), call.output(1).saturating_mul(call.number(3)))
    },
    |call, _| asks(Kind::Device, call.number(2).saturating_mul(call.number(3))),
);

pub const ALLOC_MANAGED: Effect = Effect::allocating(
    |call| add(call, Kind::Managed, Space::Pointer, call.output(0), call.number(1)),
    |call, _| asks(Kind::Managed, call.number(1)),
);

pub const FREE: Effect = Effect::freeing(|call, undo| release_at(Space::Pointer, call.number(0), undo));

pub const ALLOC_HOST: Effect = Effect::allocating(
    |call| add(call, Kind::Pinned, Space::Host, call.field(0, 0), call.number(1)),
    |call, _| asks(Kind::Pinned, call.number(1)),
);

pub const REGISTER_HOST: Effect = Effect::allocating(
    |call| add(call, Kind::Registered, Space::Host, call.number(0), call.number(1)),
    |call, _| asks(Kind::Registered, call.number(1)),
);

pub const FREE_HOST: Effect = Effect::freeing(|call, undo| release_at(Space::Host, call.number(0), undo));

fn size_of_import(address: u64) -> u64 {
    Quiet::get().and_then(|quiet| quiet.size_of_allocation(address)).unwrap_or(0)
}

/// The handle is 64 bytes, passed by value. Opening it again gives the same pointer, and counts up.
pub const IPC_OPEN: Effect = Effect::after(Family::Allocate, |call| {
    let address = call.output(0);
    let reopened = recorder::if_recording(|recorder| {
        let id = recorder.driver.find(Space::Pointer, address)?;
        (recorder.driver.get(id)?.kind == Kind::Borrowed).then(|| recorder.driver.retain(id))
    });
    if reopened.flatten().is_none() {
        add(call, Kind::Borrowed, Space::Pointer, address, size_of_import(address));
    }
})
.with_stack_words(8);

pub const IMPORT_POINTER: Effect = Effect::after(Family::Allocate, |call| {
    add(call, Kind::Borrowed, Space::Pointer, call.output(0), size_of_import(call.output(0)));
});

/// `(&pointer, memory, &{offset, size})`.
pub const MAP_EXTERNAL: Effect = Effect::after(Family::Allocate, |call| {
    add(call, Kind::Borrowed, Space::Pointer, call.output(0), call.field(2, 8))
});
