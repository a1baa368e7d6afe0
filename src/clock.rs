//! The clock that the side files and the chunks share.

/// Microseconds of Unix time.
pub fn now_us() -> u64 {
    jiff::Timestamp::now().as_microsecond() as u64
}
