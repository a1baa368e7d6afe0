//! Captures the native stack of the call in progress, for the recorder.

use crate::stacks::Backtrace;
use crate::{python_callbacks, recorder};

/// The recorder's lock must not be held.
pub fn capture() -> Backtrace {
    let backtrace = Backtrace::here(|addresses| {
        recorder::if_recording(|recorder| recorder.journal.stacks.knows_modules_of(addresses)) == Some(true)
    });
    // That may have been the first sight of an interpreter.
    python_callbacks::request_pending_call();
    backtrace
}
