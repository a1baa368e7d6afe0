//! Contexts. One costs hundreds of MiB, and its end frees what was allocated in it.

use vramwhy_format::Kind;

use super::call::{Call, release_at};
use super::handler::{Family, Handler, Request};
use crate::cuda::{capture, query};
use crate::ledger::{Namespace, NewEntry, Undo};
use crate::measure;
use crate::recorder::{self, Recorder};

/// The calling thread's context, asked for before the recorder's lock is taken.
pub struct CurrentContext {
    handle: Option<u64>,
    pub device: Option<u32>,
}

impl CurrentContext {
    pub fn get() -> Self {
        Self { handle: query::current_context(), device: query::current_device() }
    }

    /// The id of this context's entry, or 0. One that we did not see created is the device's primary
    /// context, or a green context within it; that is entered now if its creation went past us.
    pub fn entry(&self, recorder: &mut Recorder, template: &NewEntry) -> u64 {
        if let (Some(handle), Some(device)) = (self.handle, self.device) {
            recorder.objects.context_devices.insert(handle, device);
        }
        let created = self.handle.and_then(|handle| recorder.driver.find(Namespace::Context, handle));
        match (created, self.device) {
            (Some(id), _) => id,
            (None, Some(device)) => primary(recorder, template, device),
            (None, None) => 0,
        }
    }
}

fn primary(recorder: &mut Recorder, template: &NewEntry, device: u32) -> u64 {
    let known = recorder.driver.find(Namespace::PrimaryContext, device.into());
    known.unwrap_or_else(|| {
        add(recorder, template.clone().at(Namespace::PrimaryContext, device.into()), device)
    })
}

fn add(recorder: &mut Recorder, entry: NewEntry, device: u32) -> u64 {
    recorder.reread_settings();
    // What a context costs shows in the next reading, so that one should not wait.
    recorder.objects.next_reading.remove(&device);
    recorder.add(entry.of(Kind::Context, Some(device), 0))
}

const fn creating<const DEVICE: usize>(on_success: unsafe fn(&Call<'_>)) -> Handler {
    let request = |call: &Call<'_>, _| Request {
        kind: Kind::Context,
        size: None,
        device: Some(call.argument(DEVICE) as u32),
    };
    Handler { request: Some(request), ..Handler::after(Family::CreateContext, on_success) }
}

/// `DEVICE` is the position of the device among the arguments, which each variant moves.
pub const fn create<const DEVICE: usize>() -> Handler {
    creating::<DEVICE>(|call| {
        // SAFETY: the call has written the context's handle.
        let handle = unsafe { call.output(0) };
        let device = call.argument(DEVICE) as u32;
        call.record(|recorder, entry| {
            recorder.objects.context_devices.insert(handle, device);
            add(recorder, entry.at(Namespace::Context, handle), device)
        });
        measure::identify(device);
    })
}

pub const fn retain_primary<const DEVICE: usize>() -> Handler {
    creating::<DEVICE>(|call| {
        // SAFETY: the call has written the context's handle.
        let handle = unsafe { call.output(0) };
        let device = call.argument(DEVICE) as u32;
        call.record(|recorder, entry| {
            recorder.objects.context_devices.insert(handle, device);
            primary(recorder, &entry, device)
        });
        measure::identify(device);
    })
}

fn end(namespace: Namespace, address: u64) {
    recorder::if_recording(|recorder| {
        recorder.check_for_python_shutdown();
        if let Some(id) = recorder.driver.find(namespace, address) {
            recorder.driver.end(id, &mut recorder.journal);
            // A context's streams go with it, and so do their captures.
            for _ in recorder.objects.captures.extract_if(.., |_, context| *context == id) {
                capture::end();
            }
        }
    });
}

pub const DESTROY: Handler =
    Handler::after(Family::EndContext, |call| end(Namespace::Context, call.number(0)));

pub const ATTACH: Handler = Handler::informational(|call| {
    // SAFETY: the call has written the context's handle.
    let handle = unsafe { call.output(0) };
    recorder::if_recording(|recorder| {
        if let Some(id) = recorder.driver.find(Namespace::Context, handle) {
            recorder.driver.retain(id);
        }
    });
});

pub const DETACH: Handler = Handler::after(Family::EndContext, |call| {
    release_at(Namespace::Context, call.number(0), &mut Undo::default())
});

pub const RESET_PRIMARY: Handler = Handler::after(Family::EndContext, |call| {
    end(Namespace::PrimaryContext, (call.argument(0) as u32).into())
});

/// Green contexts and the runtime hold references that we may not see, so the driver is asked.
pub const RELEASE_PRIMARY: Handler = Handler::after(Family::EndContext, |_| {
    let primaries = recorder::if_recording(|recorder| recorder.driver.all_in(Namespace::PrimaryContext));
    for context in primaries.unwrap_or_default() {
        if query::primary_context_is_active(context.address as u32) == Some(false) {
            end(Namespace::PrimaryContext, context.address);
        }
    }
});
