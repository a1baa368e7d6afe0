//! Whether Python is shutting down, after which the frames of other threads may be freed.

use std::sync::atomic::{AtomicUsize, Ordering};

/// The thread that is shutting Python down, once one is.
static SHUTDOWN_THREAD: AtomicUsize = AtomicUsize::new(0);

pub fn begin_on_this_thread() {
    // SAFETY: the call has no preconditions.
    SHUTDOWN_THREAD.store(unsafe { libc::pthread_self() } as usize, Ordering::SeqCst);
}

/// Whether another thread is about to free this thread's frames.
#[inline]
pub(super) fn is_begun_by_another_thread() -> bool {
    let thread = SHUTDOWN_THREAD.load(Ordering::SeqCst);
    // SAFETY: the call has no preconditions.
    thread != 0 && thread != unsafe { libc::pthread_self() } as usize
}

pub fn has_begun() -> bool {
    SHUTDOWN_THREAD.load(Ordering::SeqCst) != 0
}

pub fn reset_after_fork() {
    SHUTDOWN_THREAD.store(0, Ordering::Relaxed);
}
