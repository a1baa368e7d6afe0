//! Keeps our own work from showing in the program: no panic, no changed `errno`, no re-entry.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

thread_local! {
    // Every thread-local in this crate is const and has no destructor, because hooks also run
    // while a thread is being torn down.
    static BUSY: Cell<bool> = const { Cell::new(false) };
}

const CANCEL_DISABLE: libc::c_int = 1;

unsafe extern "C" {
    safe fn pthread_setcancelstate(state: libc::c_int, previous: &mut libc::c_int) -> libc::c_int;
}

static DISABLED: AtomicBool = AtomicBool::new(false);

/// From now on every hook only forwards its call. Returns whether that is news.
pub fn disable() -> bool {
    !DISABLED.swap(true, Ordering::Relaxed)
}

#[inline]
pub fn is_disabled() -> bool {
    DISABLED.load(Ordering::Relaxed)
}

/// Runs `work`, unless recording is off or this thread is in our code already (through a signal
/// handler, or a driver query that came back to a hook). `work` must not make the program's own
/// call: a C++ exception cannot pass through here.
#[inline]
pub fn protect<R>(work: impl FnOnce() -> R) -> Option<R> {
    protect_without_system_calls(|| without_cancellation(work))
}

/// As [`protect`], for the path that each tensor takes. Any rare part of `work` that calls the
/// system must be [`without_cancellation`] by itself.
#[inline]
pub fn protect_without_system_calls<R>(work: impl FnOnce() -> R) -> Option<R> {
    if is_disabled() || BUSY.replace(true) {
        return None;
    }
    let result = preserving_errno(|| {
        catch_unwind(AssertUnwindSafe(work))
            .map_err(|_| without_cancellation(crate::recorder::stop_after_panic))
            .ok()
    });
    BUSY.set(false);
    result
}

/// Our file calls are cancellation points, and a cancellation cannot unwind through our code.
#[inline]
pub fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(libc::c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            pthread_setcancelstate(self.0, &mut 0);
        }
    }
    let mut before = Restore(0);
    pthread_setcancelstate(CANCEL_DISABLE, &mut before.0);
    work()
}

#[inline]
pub fn preserving_errno<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the call has no preconditions.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: the pointer is this thread's own errno.
    let saved = unsafe { *errno };
    let result = work();
    // SAFETY: as above.
    unsafe { *errno = saved };
    result
}

/// Waits for other threads, but never for long: a lost measurement is better than a hung job.
pub fn wait_with_timeout(mut done: impl FnMut() -> bool) {
    let mut deadline = None;
    while !done() && Instant::now() < *deadline.get_or_insert_with(|| Instant::now() + Duration::from_secs(1))
    {
        std::thread::yield_now();
    }
}
