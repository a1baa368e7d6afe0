//! Runs an effect around the real call, so that each thing the program does is counted once.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use vramwhy_format::Layer;

use super::handler::{Failures, Family};
use super::{Call, status};
use crate::guard::{self, protect};
use crate::interpose::{Frame, Hook};
use crate::ledger::Undo;
use crate::measure;
use crate::recorder;

/// The driver and the runtime give these two errors the same numbers.
pub const OUT_OF_MEMORY: u32 = 2;
const DEINITIALIZED: u32 = 4;

/// A hooked call in progress on this thread.
#[derive(Clone, Copy)]
struct Outer {
    hook: &'static Hook,
    /// A `longjmp` can leave a call unfinished. The stack grows down, so only a
    /// frame below this address can be inside it.
    frame: usize,
    /// Whether a driver call of its family was made for it.
    reached_driver: bool,
}

thread_local! {
    static IN_RUNTIME: Cell<Option<Outer>> = const { Cell::new(None) };
    static IN_DRIVER: Cell<Option<Outer>> = const { Cell::new(None) };
}

/// `forward` makes the real call. No value with a destructor is live across it, so an exception
/// passes through without running our copy of the unwinder.
#[inline]
pub fn dispatch(hook: &'static Hook, frame: &Frame, forward: impl FnOnce() -> u32 + Copy) -> u32 {
    let here = Outer { hook, frame: frame as *const Frame as usize, reached_driver: false };
    let around_us = |outer: &Outer| here.frame < outer.frame;
    let (runtime, driver) = (IN_RUNTIME.get().filter(around_us), IN_DRIVER.get().filter(around_us));
    // Under a driver hook there is another interposer, or a second route to the same function.
    if guard::is_disabled() || driver.is_some() || (runtime.is_some() && hook.layer() == Layer::Runtime) {
        return forward();
    }
    let mut call = Call { hook, frame, name: hook.name() };
    let mut undo = ManuallyDrop::new(Undo::default());

    if hook.layer() == Layer::Runtime {
        IN_RUNTIME.set(Some(here));
        let code = forward();
        if !IN_RUNTIME.take().is_some_and(|outer| outer.reached_driver) {
            if counts_as_done(hook, code) {
                before(&call, &mut undo);
            }
            after(&call, code, ManuallyDrop::into_inner(undo));
        }
        return code;
    }

    let family = hook.handler.family;
    if let Some(outer) =
        runtime.filter(|outer| family != Family::Other && outer.hook.handler.family == family)
    {
        call.name = outer.hook.name();
        IN_RUNTIME.set(Some(Outer { reached_driver: true, ..outer }));
    }
    IN_DRIVER.set(Some(here));
    let changes_memory = family != Family::Other;
    if changes_memory {
        measure::change_begins();
    }
    before(&call, &mut undo);
    let code = forward();
    after(&call, code, ManuallyDrop::into_inner(undo));
    // An interposer under us may have caught an exception, which `abandon_call` took for ours.
    if changes_memory && IN_DRIVER.get().is_some() {
        measure::change_ends();
        protect(measure::read_free_memory_if_due);
    }
    IN_DRIVER.set(None);
    code
}

/// The innermost call on this thread will not return.
pub fn abandon_call() {
    match IN_DRIVER.take() {
        Some(call) if call.hook.handler.family != Family::Other => measure::change_ends(),
        Some(_) => {}
        None => IN_RUNTIME.set(None),
    }
}

/// A free from a static destructor can come after CUDA has shut down. The program did its part.
fn counts_as_done(hook: &Hook, code: u32) -> bool {
    code == 0 || (code == DEINITIALIZED && hook.handler.family == Family::Free)
}

fn before(call: &Call<'_>, undo: &mut Undo) {
    if let Some(before) = call.hook.handler.before {
        protect(|| before(call, undo));
    }
}

#[inline]
fn after(call: &Call<'_>, code: u32, undo: Undo) {
    match (code, call.hook.handler.on_success) {
        (0, Some(on_success)) => drop(protect(|| on_success(call))),
        _ if counts_as_done(call.hook, code) => {}
        _ => drop(protect(|| after_failure(call, code, undo))),
    }
}

#[cold]
fn after_failure(call: &Call<'_>, code: u32, mut undo: Undo) {
    let handler = &call.hook.handler;
    recorder::if_recording(|recorder| {
        recorder.driver.restore(&mut undo, &mut recorder.journal);
        if let Some(removed_object) = undo.removed_object {
            recorder.objects.restore(removed_object, &mut recorder.journal);
        }
    });
    if let Some(on_failure) = handler.on_failure {
        on_failure(call);
    }
    let is_recorded = match handler.failures {
        // A forked child's destructors free its parent's memory, and fail. That is not using CUDA.
        Failures::All if matches!(handler.family, Family::Free | Family::EndContext) => {
            recorder::is_recording()
        }
        Failures::All => true,
        Failures::OutOfMemory => code == OUT_OF_MEMORY,
        Failures::Ignored => false,
    };
    if is_recorded && code != DEINITIALIZED {
        status::record_failure(call, code);
    }
}
