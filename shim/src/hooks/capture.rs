//! Knows whether any stream is capturing a graph. A query from any thread can spoil a capture, and
//! with it the program.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::Call;
use super::contexts::CurrentContext;
use super::handler::{Failures, Family, Handler};
use crate::cuda::query;
use crate::guard;
use crate::measure;
use crate::recorder::{self, Recorder};

/// Captures that are open, or about to be.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);
static QUERIES: AtomicUsize = AtomicUsize::new(0);

/// Proof that no capture is open. None begins while this is held.
pub struct NoCapture(());

impl NoCapture {
    pub fn get() -> Option<Self> {
        QUERIES.fetch_add(1, SeqCst);
        Some(Self(())).filter(|_| !any_open())
    }
}

impl Drop for NoCapture {
    fn drop(&mut self) {
        QUERIES.fetch_sub(1, SeqCst);
    }
}

fn any_open() -> bool {
    CAPTURES.load(SeqCst) != 0
}

/// Waits until no other thread is in the middle of a query.
pub fn wait_for_queries() {
    guard::wait_with_timeout(|| QUERIES.load(SeqCst) == 0);
}

/// Whether work put on `stream` goes into a graph. It may have joined another stream's capture.
pub fn includes(stream: usize) -> bool {
    any_open() && query::is_capturing(stream)
}

pub fn reset_after_fork() {
    CAPTURES.store(0, SeqCst);
    QUERIES.store(0, SeqCst);
}

fn key(call: &Call<'_>) -> (usize, usize) {
    const LAST_SPECIAL_STREAM: usize = 2;
    let stream = call.stream(0);
    // SAFETY: the call has no preconditions.
    (stream, if stream <= LAST_SPECIAL_STREAM { unsafe { libc::pthread_self() as usize } } else { 0 })
}

fn one_fewer() {
    let _ = CAPTURES.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

pub const BEGIN: Handler = Handler {
    before: Some(|_, _| {
        CAPTURES.fetch_add(1, SeqCst);
        wait_for_queries();
    }),
    on_success: Some(|call| {
        let current = CurrentContext::get();
        let replaced = call.record(|recorder, template| {
            let context = current.entry(recorder, &template);
            recorder.objects.captures.insert(key(call), context)
        });
        if replaced.flatten().is_some() {
            one_fewer();
        }
    }),
    on_failure: Some(|_| one_fewer()),
    ..Handler::new(Family::Other).with_failures(Failures::OutOfMemory)
};

pub const END: Handler = Handler {
    on_success: Some(ended),
    // A spoiled capture ends with an error, and one on the wrong thread does not end at all.
    on_failure: Some(|call| {
        let is_ours = recorder::if_recording(|recorder| recorder.objects.captures.contains_key(&key(call)));
        if is_ours == Some(true) && !query::is_capturing(call.stream(0)) {
            ended(call);
        }
    }),
    ..Handler::new(Family::Other).with_failures(Failures::OutOfMemory)
};

pub const DESTROY_STREAM: Handler = Handler::informational(ended);

/// A context's streams go with it.
pub fn context_ended(recorder: &mut Recorder, id: u64) {
    recorder.objects.captures.extract_if(.., |_, context| *context == id).for_each(|_| one_fewer());
}

fn ended(call: &Call<'_>) {
    if recorder::if_recording(|recorder| recorder.objects.captures.remove(&key(call))).flatten().is_some() {
        one_fewer();
        // Other streams may have changed them while they could not be asked.
        measure::read_memory_pools();
    }
}
