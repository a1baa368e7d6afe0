//! Keeps our own work from showing in the program: an off switch, `errno`, cancellation, bounded waits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const CANCEL_DISABLE: libc::c_int = 1;

unsafe extern "C" {
    safe fn pthread_setcancelstate(state: libc::c_int, previous: &mut libc::c_int) -> libc::c_int;
}

static DISABLED: AtomicBool = AtomicBool::new(false);

/// From now on every hook only forwards its call. Returns false if that was so already.
pub fn disable() -> bool {
    !DISABLED.swap(true, Ordering::Relaxed)
}

#[inline]
pub fn is_disabled() -> bool {
    DISABLED.load(Ordering::Relaxed)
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
    if done() {
        return;
    }
    let deadline = Instant::now() + Duration::from_secs(1);
    while Instant::now() < deadline {
        std::thread::yield_now();
        if done() {
            return;
        }
    }
}
