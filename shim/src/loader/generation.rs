//! Counts the calls of `dlclose`.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

static CLOSES: AtomicU64 = AtomicU64::new(0);

/// Changes whenever a library may have been unloaded. A found address is valid until then.
///
/// The loader keeps such a count too, but reading that takes its lock. A hook that holds the GIL
/// would then deadlock with a Python callback that is listing libraries, as threadpoolctl's does.
#[inline]
pub fn generation() -> u64 {
    CLOSES.load(SeqCst)
}

/// [`generation`], for `find_object.c`.
#[unsafe(no_mangle)]
extern "C" fn vramwhy_private_generation() -> u64 {
    generation()
}

pub fn note_close() {
    CLOSES.fetch_add(1, SeqCst);
}
