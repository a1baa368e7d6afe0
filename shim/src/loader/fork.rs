//! Keeps our use of the loader's list lock apart from the program's forks. glibc does not release
//! that lock in a child, whose next `dlopen` would then hang.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::guard::wait_with_timeout;
use crate::wipe_on_fork::WipeOnFork;

struct InProgress {
    readers: AtomicUsize,
    forks: AtomicUsize,
}

// SAFETY: any bits are a valid atomic integer.
static IN_PROGRESS: WipeOnFork<InProgress> =
    unsafe { WipeOnFork::new(InProgress { readers: AtomicUsize::new(0), forks: AtomicUsize::new(0) }) };

/// Runs `work`, which takes the loader's list lock, at a time when no thread is forking.
pub fn excluding_fork<R>(work: impl FnOnce() -> R) -> R {
    let InProgress { readers, forks } = &*IN_PROGRESS;
    readers.fetch_add(1, SeqCst);
    if forks.load(SeqCst) != 0 {
        readers.fetch_sub(1, SeqCst);
        wait_with_timeout(|| forks.load(SeqCst) == 0);
        readers.fetch_add(1, SeqCst);
    }
    let result = work();
    readers.fetch_sub(1, SeqCst);
    result
}

pub fn prepare() {
    IN_PROGRESS.enable();
}

pub extern "C" fn before_fork() {
    IN_PROGRESS.forks.fetch_add(1, SeqCst);
    wait_with_timeout(|| IN_PROGRESS.readers.load(SeqCst) == 0);
}

pub extern "C" fn after_fork() {
    IN_PROGRESS.forks.fetch_sub(1, SeqCst);
}

pub fn reset_after_fork() {
    IN_PROGRESS.forks.store(0, SeqCst);
    IN_PROGRESS.readers.store(0, SeqCst);
}
