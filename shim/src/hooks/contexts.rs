//! Contexts. One costs hundreds of MiB, and its end frees what was allocated in it.

use vramwhy_format::Kind;

use super::call::release_at;
use super::effect::{Effect, Family, Request};
use super::{Call, capture, driver, measure};
use crate::ledger::{NewEntry, Space};
use crate::recorder::{self, Recorder};

/// The calling thread's context, asked for before the recorder's lock is taken.
pub struct Current {
    handle: Option<u64>,
    pub device: Option<u32>,
}

impl Current {
    pub fn ask() -> Self {
        Self { handle: driver::current_context(), device: driver::current_device() }
    }

    /// The id of this context's entry. One that we did not see created is the device's primary
    /// context, or a green context within it; that is entered now if its creation went past us.
    pub fn entry(&self, recorder: &mut Recorder, blank: &NewEntry) -> u64 {
        let created = self.handle.and_then(|handle| recorder.driver.find(Space::Context, handle));
        let id = created.or_else(|| self.device.map(|device| primary(recorder, blank, device))).unwrap_or(0);
        if let (Some(handle), Some(device)) = (self.handle, self.device) {
            recorder.objects.context_devices.insert(handle, device);
        }
        id
    }
}

fn primary(recorder: &mut Recorder, blank: &NewEntry, device: u32) -> u64 {
    let known = recorder.driver.find(Space::PrimaryContext, device.into());
    known.unwrap_or_else(|| add(recorder, blank.clone().at(Space::PrimaryContext, device.into()), device))
}

fn add(recorder: &mut Recorder, entry: NewEntry, device: u32) -> u64 {
    recorder.reread_settings();
    // What a context costs shows in the next reading, so that one should not wait.
    recorder.objects.next_reading.remove(&device);
    recorder.add(entry.of(Kind::Context, Some(device), 0))
}

const fn creating<const DEVICE: usize>(on_success: fn(&Call<'_>)) -> Effect {
    let request = |call: &Call<'_>, _| Request {
        kind: Kind::Context,
        size: None,
        device: Some(call.argument(DEVICE) as u32),
    };
    Effect { request: Some(request), ..Effect::after(Family::CreateContext, on_success) }
}

/// `DEVICE` is the position of the device among the arguments, which each variant moves.
pub const fn create<const DEVICE: usize>() -> Effect {
    creating::<DEVICE>(|call| {
        let (handle, device) = (call.output(0), call.argument(DEVICE) as u32);
        call.record(|recorder, entry| {
            recorder.objects.context_devices.insert(handle, device);
            add(recorder, entry.at(Space::Context, handle), device)
        });
        measure::identify(device);
    })
}

pub const fn retain_primary<const DEVICE: usize>() -> Effect {
    creating::<DEVICE>(|call| {
        let (handle, device) = (call.output(0), call.argument(DEVICE) as u32);
        call.record(|recorder, entry| {
            recorder.objects.context_devices.insert(handle, device);
            primary(recorder, &entry, device)
        });
        measure::identify(device);
    })
}

fn end(space: Space, address: u64) {
    recorder::if_recording(|recorder| {
        recorder.notice_teardown();
        if let Some(id) = recorder.driver.find(space, address) {
            recorder.driver.end(id, &mut recorder.journal);
            capture::context_ended(recorder, id);
        }
    });
}

pub const DESTROY: Effect = Effect::after(Family::EndContext, |call| end(Space::Context, call.number(0)));

pub const ATTACH: Effect = Effect::noting(|call| {
    recorder::if_recording(|recorder| {
        recorder.driver.find(Space::Context, call.output(0)).map(|id| recorder.driver.retain(id))
    });
});

pub const DETACH: Effect = Effect::after(Family::EndContext, |call| {
    release_at(Space::Context, call.number(0), &mut Default::default())
});

pub const RESET_PRIMARY: Effect =
    Effect::after(Family::EndContext, |call| end(Space::PrimaryContext, (call.argument(0) as u32).into()));

/// Green contexts and the runtime hold references that we may not see, so the driver is asked.
pub const RELEASE_PRIMARY: Effect = Effect::after(Family::EndContext, |_| {
    let primaries = recorder::if_recording(|recorder| recorder.driver.all_in(Space::PrimaryContext));
    for context in primaries.unwrap_or_default() {
        if driver::primary_context_is_active(context.address as u32) == Some(false) {
            end(Space::PrimaryContext, context.address);
        }
    }
});
