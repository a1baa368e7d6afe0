//! The beginning and the end of a stream's capture of a graph.

use super::call::Call;
use super::contexts::CurrentContext;
use super::handler::{Failures, Family, Handler};
use crate::cuda::{abi, capture, query};
use crate::{measure, recorder};

/// The stream, and the thread if that stream is a default one.
fn key(call: &Call<'_>) -> (usize, usize) {
    let stream = call.stream(0);
    if stream > abi::STREAM_PER_THREAD {
        return (stream, 0);
    }
    // SAFETY: the call has no preconditions.
    (stream, unsafe { libc::pthread_self() } as usize)
}

pub const BEGIN: Handler = Handler {
    before: Some(|_, _| capture::begin()),
    on_success: Some(|call| {
        let current = CurrentContext::get();
        let replaced = call.record(|recorder, template| {
            let context = current.entry(recorder, &template);
            recorder.objects.captures.insert(key(call), context)
        });
        // An earlier capture on this stream has ended unseen.
        if replaced.flatten().is_some() {
            capture::end();
        }
    }),
    on_failure: Some(|_| capture::end()),
    ..Handler::new(Family::Other).with_failures(Failures::OutOfMemory)
};

pub const END: Handler = Handler {
    on_success: Some(ended),
    // An invalidated capture ends with an error, and one on the wrong thread does not end at all.
    on_failure: Some(|call| {
        let is_known = recorder::if_recording(|recorder| recorder.objects.captures.contains_key(&key(call)));
        // SAFETY: a capture was begun on this stream, and we have not seen it destroyed.
        if is_known == Some(true) && !unsafe { query::is_capturing(call.stream(0)) } {
            ended(call);
        }
    }),
    ..Handler::new(Family::Other).with_failures(Failures::OutOfMemory)
};

pub const DESTROY_STREAM: Handler = Handler::informational(ended);

fn ended(call: &Call<'_>) {
    if recorder::if_recording(|recorder| recorder.objects.captures.remove(&key(call))).flatten().is_some() {
        capture::end();
        // Other streams may have changed them while they could not be asked.
        measure::read_memory_pools();
    }
}
