//! Counts the streams that are capturing a graph. A query from any thread can invalidate a capture,
//! and so break the program.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::guard;

/// Captures that are open, or about to be.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);
static QUERIES: AtomicUsize = AtomicUsize::new(0);

/// Proof that no capture is open. None begins while this is held.
pub struct NoCapture(());

impl NoCapture {
    pub fn get() -> Option<Self> {
        // The query is counted before the check, so that a capture which begins now waits for it.
        QUERIES.fetch_add(1, SeqCst);
        let proof = Self(());
        if any_open() { None } else { Some(proof) }
    }
}

impl Drop for NoCapture {
    fn drop(&mut self) {
        QUERIES.fetch_sub(1, SeqCst);
    }
}

pub fn any_open() -> bool {
    CAPTURES.load(SeqCst) != 0
}

/// To be called before the driver is asked to begin a capture.
pub fn begin() {
    CAPTURES.fetch_add(1, SeqCst);
    wait_for_queries();
}

pub fn end() {
    let _ = CAPTURES.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

/// Waits until no other thread is in the middle of a query.
pub fn wait_for_queries() {
    guard::wait_with_timeout(|| QUERIES.load(SeqCst) == 0);
}

pub fn reset_after_fork() {
    CAPTURES.store(0, SeqCst);
    QUERIES.store(0, SeqCst);
}
