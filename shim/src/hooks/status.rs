//! Calls that matter for how they end, and the record of any failure.

use vramwhy_format::{Failure, Layer, fact};

use super::Call;
use super::dispatch::OUT_OF_MEMORY;
use super::handler::{Failures, Family, Handler, Request};
use crate::cuda::query;
use crate::interpose::proc_address;
use crate::measure;
use crate::writer::Landmark;

pub const PROC_ADDRESS: Handler = Handler::informational(proc_address::substitute);

pub const INIT: Handler = Handler::after(Family::Other, |call| {
    let count = query::device_count().unwrap_or(0).to_string();
    call.record(|recorder, _| recorder.fact(fact::DEVICE_COUNT, count.as_bytes()));
});

/// A runtime that finds the driver too old gives up after this call, and makes no other.
pub const DRIVER_VERSION: Handler = Handler::informational(|call| {
    let version = call.field::<u32>(0, 0).to_string();
    call.record(|recorder, _| recorder.fact(fact::DRIVER_VERSION, version.as_bytes()));
});

/// A runtime call that only the driver call under it can describe.
pub const ALLOCATES: Handler = Handler::new(Family::Allocate);

/// A runtime call that is usually a program's first, and so the one to report a broken set-up.
pub const MAY_FAIL: Handler = Handler::new(Family::Other);

/// A call of so many arguments that takes memory for code or stacks without saying how much.
pub const fn needs_memory(arguments: usize) -> Handler {
    Handler::new(Family::Other)
        .with_failures(Failures::OutOfMemory)
        .with_stack_words(arguments.saturating_sub(6))
}

pub fn record_failure(call: &Call<'_>, code: u32) {
    let handler = &call.hook.handler;
    // A call that got as far as running out of memory has had its pointers read.
    let is_memory = code == OUT_OF_MEMORY;
    let Request { kind, size, device } =
        handler.request.map_or_else(Request::default, |ask| ask(call, is_memory));
    let device = device.or_else(query::current_device);
    let own_changes = u32::from(handler.family != Family::Other && call.hook.layer() == Layer::Driver);
    let free = measure::read_free_memory(device, own_changes);
    call.record(|recorder, entry| {
        recorder.reread_settings();
        recorder.landmark(Landmark::Failure);
        let journal = &mut recorder.journal;
        let (python, native) =
            (journal.stack(entry.allocation.python), journal.stack(entry.allocation.native));
        let (layer, api) = (call.hook.layer(), journal.text(call.name));
        journal.on_this_thread(None);
        journal.event(Failure {
            layer,
            api,
            code,
            kind,
            device,
            size,
            free,
            python,
            native,
            stream: None,
            pool: 0,
        });
    });
    // A context that could not be made leaves only the device itself to ask.
    if let Some(device) = device.filter(|_| is_memory) {
        measure::identify(device);
    }
}
