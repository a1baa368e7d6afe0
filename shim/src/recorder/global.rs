//! The lock around the recording, and its start and end.
//!
//! The lock is a leaf. While it is held we call neither the driver, nor the loader, nor anything
//! that needs the GIL, so it cannot take part in a deadlock.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use once_cell::race::OnceBox;

use super::state::Recorder;
use crate::wipe_on_fork::WipeOnFork;
use crate::{guard, heap_reserve, stderr};

struct Global {
    recorder: UnsafeCell<Mutex<Option<Box<Recorder>>>>,
    /// The process that is recording, or 0. A `vfork` child shares our memory, and has another pid.
    pid: AtomicU32,
}

// SAFETY: the cell is replaced only in a child that has one thread. The recorder's counted pointers
// are all made, used and dropped under the mutex.
unsafe impl Sync for Global {}

// SAFETY: an unlocked futex, `None` in place of a box, and 0 are all zeros.
static GLOBAL: WipeOnFork<Global> = unsafe {
    WipeOnFork::new(Global { recorder: UnsafeCell::new(Mutex::new(None)), pid: AtomicU32::new(0) })
};
/// Keeps the recorder reachable after exit. A leak checker would otherwise fail the program.
#[used]
static ENDED: AtomicPtr<Recorder> = AtomicPtr::new(std::ptr::null_mut());
static FIRST_PANIC: OnceBox<String> = OnceBox::new();

fn mutex() -> &'static Mutex<Option<Box<Recorder>>> {
    // SAFETY: see `Sync` above.
    unsafe { &*GLOBAL.recorder.get() }
}

#[inline]
fn lock() -> MutexGuard<'static, Option<Box<Recorder>>> {
    mutex().lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline]
pub fn is_recording() -> bool {
    GLOBAL.pid.load(Ordering::Acquire) != 0
}

/// Whether there is a recording, and it is not a parent's.
pub fn is_own_recording() -> bool {
    GLOBAL.pid.load(Ordering::Acquire) == std::process::id()
}

/// Runs `work` on the recording, starting one if need be. What it records is in the file on return.
#[inline]
pub fn record<R>(work: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    if !is_recording() {
        start();
    }
    if_recording(work)
}

/// As [`record`], for events that are no reason to start a recording, such as frees.
#[inline]
pub fn if_recording<R>(work: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    if !is_recording() {
        return None;
    }
    let mut slot = lock();
    let recorder = slot.as_mut()?;
    let result = work(recorder);
    if !recorder.commit_in_place() || heap_reserve::ran_out() {
        commit_with_system_calls(&mut slot);
    }
    Some(result)
}

#[cold]
fn commit_with_system_calls(slot: &mut Option<Box<Recorder>>) {
    guard::without_cancellation(|| {
        if let Some(Err(error)) = slot.as_mut().map(|recorder| recorder.commit()) {
            stop(slot, &error.to_string());
        } else if heap_reserve::ran_out() {
            stop(slot, "the process is out of host memory");
        }
    });
}

#[cold]
fn start() {
    GLOBAL.enable();
    // This may be a child that no fork handler has run in.
    crate::ledger::reset_after_fork();
    let mut slot = lock();
    if slot.is_some() || guard::is_disabled() {
        return;
    }
    match Recorder::start() {
        Ok(recorder) => {
            *slot = Some(Box::new(recorder));
            GLOBAL.pid.store(std::process::id(), Ordering::Release);
        }
        Err(error) => stop(&mut slot, &error.to_string()),
    }
}

#[cold]
fn stop(slot: &mut Option<Box<Recorder>>, reason: &str) {
    let is_first = guard::disable();
    GLOBAL.pid.store(0, Ordering::Release);
    if let Some(mut recorder) = slot.take() {
        recorder.stop(reason);
    }
    if is_first {
        stderr::warn(format_args!("recording stopped, and the program goes on: {reason}"));
    }
}

/// Takes the place of Rust's own message, so that any number of panics come to one line.
pub fn note_panic(panic: &std::panic::PanicHookInfo<'_>) {
    FIRST_PANIC.get_or_init(|| Box::new(panic.to_string().replace('\n', " ")));
}

/// The ledger may be half updated, so nothing more can be trusted.
#[cold]
pub fn stop_after_panic() {
    stop(&mut lock(), &format!("an internal error ({})", FIRST_PANIC.get().map_or("", String::as_str)));
}

/// Ends the recording with the exit status. It does not allocate, and its wait is bounded.
pub fn end(status: u32) {
    // Other threads may still be running, and must not write after the final record.
    guard::disable();
    guard::wait_with_timeout(|| {
        let Ok(mut slot) = mutex().try_lock() else { return false };
        if let Some(recorder) = slot.take().map(Box::leak) {
            recorder.exit(status);
            ENDED.store(recorder, Ordering::SeqCst);
        }
        true
    });
}

/// # Safety
/// Must be called only in the child of a fork, while that has one thread.
pub unsafe fn reset_after_fork() {
    // An earlier fork handler may have begun the child's own recording.
    if !is_own_recording() {
        GLOBAL.pid.store(0, Ordering::Release);
        // SAFETY: the caller's promise. The parent's recorder may be half updated by another thread, so
        // it is not dropped.
        unsafe { GLOBAL.recorder.get().write(Mutex::new(None)) };
    }
    crate::ledger::reset_after_fork();
    crate::stacks::reset_after_fork();
}
