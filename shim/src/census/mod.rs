//! When to ask which variable holds each block: at PyTorch's out-of-memory errors, and at exit.
//!
//! The asking is done in a [`snapshot`] of the process, never in the program. Walking its objects
//! there could crash it, keep them alive, or run its hooks.

mod confine;
mod headroom;
mod script;
mod snapshot;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use vramwhy_format::{Census, Kind, fact, variable};

pub use snapshot::{finish, reap_if_done};

use crate::guard::protect;
use crate::ledger::Space;
use crate::recorder::{self, Recorder};
use crate::settings;
use crate::stacks::python;

/// After this many errors, only every power of two and one a minute get a census.
const ALWAYS_TAKEN: u32 = 4;
const PAUSE_US: u64 = 60_000_000;
/// A run that went well gets one if its tensors still fill this fraction of a card.
const MUCH_OF_A_CARD: u64 = 20;

thread_local! {
    static ARMED: Cell<bool> = const { Cell::new(false) };
}

static ERRORS: AtomicU32 = AtomicU32::new(0);
static TAKEN: AtomicU32 = AtomicU32::new(0);
static LAST_TAKEN_US: AtomicU64 = AtomicU64::new(0);
/// The last tensor's serial at the latest error, plus one; and whether that error has a census.
static SERIAL_AT_ERROR: AtomicU64 = AtomicU64::new(0);
static ERROR_IS_COVERED: AtomicBool = AtomicBool::new(false);

fn is_enabled(recorder: &mut Recorder) -> bool {
    let is_off = settings::path(variable::HOLDERS).is_some_and(|value| value.as_os_str() == "0");
    if is_off {
        recorder.fact(fact::NO_HOLDERS, b"the search for them was turned off");
    }
    !is_off
}

/// PyTorch has run out of memory. It still holds its allocator's lock, so the census must wait.
pub fn out_of_memory(recorder: &mut Recorder) {
    SERIAL_AT_ERROR.store(recorder.tensors.last_serial() + 1, Relaxed);
    ERROR_IS_COVERED.store(false, Relaxed);
    let count = ERRORS.fetch_add(1, Relaxed) + 1;
    let is_due = count <= ALWAYS_TAKEN
        || count.is_power_of_two()
        || recorder.journal.time() >= LAST_TAKEN_US.load(Relaxed) + PAUSE_US;
    // A fork makes pages copy-on-write, and so moves them from under the GPU's own mappings.
    let pages_are_shared = [Space::Pointer, Space::Host].into_iter().any(|space| {
        recorder.driver.all_in(space).iter().any(|it| matches!(it.kind, Kind::Managed | Kind::Registered))
    });
    ARMED.set(is_due && !pages_are_shared && is_enabled(recorder));
}

/// `c10::Error` is being constructed. If it is for that error, the lock has been dropped, and the
/// frames that led here are still alive.
#[inline]
pub fn raising() {
    if ARMED.take()
        && let Some(api) = protect(|| usable_api().filter(|_| may_wait_for_gil())).flatten()
    {
        // Outside `protect`: Python may end a daemon thread here, by unwinding.
        api.with_gil(|| ERROR_IS_COVERED.store(protect(|| take(api, false)).flatten().is_some(), Relaxed));
    }
}

/// Python's threads and autograd's take the GIL all the time. Any other may be a worker that the
/// GIL's holder is waiting for.
fn may_wait_for_gil() -> bool {
    !python::is_shutting_down() && python::interpreter().is_some_and(python::Interpreter::knows_this_thread)
}

/// Python is about to shut down, and we hold the GIL.
pub fn at_exit(after_exception: bool) {
    let facts = recorder::if_recording(|recorder| {
        let serial = recorder.tensors.last_serial();
        let holds_much = recorder
            .objects
            .totals
            .iter()
            .any(|(&device, total)| recorder.tensors.live_bytes(device) > total / MUCH_OF_A_CARD);
        (serial > 0 && is_enabled(recorder))
            .then(|| (SERIAL_AT_ERROR.load(Relaxed) == serial + 1, holds_much))
    });
    let Some((ended_on_error, holds_much)) = facts.flatten() else { return };
    let is_wanted = if ended_on_error {
        !(ERROR_IS_COVERED.load(Relaxed) && finish())
    } else {
        after_exception || holds_much
    };
    if is_wanted && let Some(api) = usable_api() {
        // A snapshot dies at once if another thread held a lock at that instant, and this is the last chance.
        let came_to_nothing = |path: PathBuf| !finish() && path.metadata().is_ok_and(|file| file.len() == 0);
        if take(api, true).is_some_and(came_to_nothing) {
            take(api, true);
        }
    }
}

fn decline(reason: &str) {
    recorder::if_recording(|recorder| recorder.fact(fact::NO_HOLDERS, reason.as_bytes()));
}

fn usable_api() -> Option<&'static script::Api> {
    let api = python::interpreter()?.has_gil_and_known_layout().then(script::Api::get).flatten();
    if api.is_none() {
        decline("this build of Python is not supported");
    }
    api
}

/// Returns the file of the snapshot, if one was started. The GIL must be held.
fn take(api: &'static script::Api, at_exit: bool) -> Option<PathBuf> {
    let Some(memory_budget) = headroom::budget() else {
        decline("host memory was too short for a snapshot");
        return None;
    };
    let number = TAKEN.fetch_add(1, Relaxed) + 1;
    let prepared = recorder::if_recording(|recorder| {
        recorder.journal.event(Census { number, at_exit });
        recorder.landmark(crate::writer::Landmark::OutOfMemory);
        LAST_TAKEN_US.store(recorder.journal.time(), Relaxed);
        (
            recorder.tensors.addresses_serials_and_sizes(),
            recorder.census_path(number),
            recorder.census_path(number.saturating_sub(2)),
        )
    });
    let (blocks, path, outdated) = prepared?;
    // The one before this stays, in case this one fails.
    let _ = std::fs::remove_file(outdated);
    let started = snapshot::start(path.clone(), memory_budget, |descriptor| {
        api.run(&blocks, descriptor, memory_budget, at_exit)
    });
    if let Err(error) = &started {
        decline(&format!("a snapshot could not be made: {error}"));
    }
    started.ok().map(|()| path)
}

pub fn reset_after_fork() {
    snapshot::forget();
    ERRORS.store(0, Relaxed);
    SERIAL_AT_ERROR.store(0, Relaxed);
}
