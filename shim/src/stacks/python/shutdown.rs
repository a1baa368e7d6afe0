//! Whether Python is shutting down, after which the frames of other threads may be freed.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::interpreter::current;

/// The thread that is shutting Python down, once one is.
static SHUTDOWN_THREAD: AtomicUsize = AtomicUsize::new(0);

pub fn begin_shutdown_on_this_thread() {
    // SAFETY: the call has no preconditions.
    SHUTDOWN_THREAD.store(unsafe { libc::pthread_self() } as usize, Ordering::SeqCst);
}

/// Whether another thread is about to free this thread's frames.
#[inline]
pub(super) fn is_begun_by_another_thread() -> bool {
    let closing = SHUTDOWN_THREAD.load(Ordering::SeqCst);
    // SAFETY: the call has no preconditions.
    closing != 0 && closing != unsafe { libc::pthread_self() } as usize
}

pub fn is_shutting_down() -> bool {
    SHUTDOWN_THREAD.load(Ordering::SeqCst) != 0 || has_begun_to_finalize()
}

/// For when the callback never ran, as in a program that clears `atexit`.
#[inline]
pub fn has_begun_to_finalize() -> bool {
    current().is_some_and(|interpreter| (interpreter.is_finalizing)() != 0)
}

pub fn reset_after_fork() {
    SHUTDOWN_THREAD.store(0, Ordering::Relaxed);
}
