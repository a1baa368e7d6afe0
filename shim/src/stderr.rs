//! The one line that we may print. The stream is the program's, and a careless write can kill it,
//! hold it up, or land among its data.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{SIGPIPE, SIGTTOU, SIGXFSZ, STDERR_FILENO};

use crate::guard::without_cancellation;
use crate::hash::mix;

const LONGEST_WAIT_MS: libc::c_int = 1000;
const NOT_NOTED: u64 = 0;

static ORIGINAL: AtomicU64 = AtomicU64::new(NOT_NOTED);

/// A hash of the file that stderr is now. It is never [`NOT_NOTED`], even if stderr is closed.
fn identity() -> u64 {
    // SAFETY: a zeroed stat is valid, and stays so if the descriptor is closed.
    let about = unsafe {
        let mut about: libc::stat = std::mem::zeroed();
        libc::syscall(libc::SYS_fstat, STDERR_FILENO, &raw mut about);
        about
    };
    mix(mix(0, about.st_dev), about.st_ino) | 1
}

pub fn note_original() {
    ORIGINAL.store(identity(), Relaxed);
}

/// A program that closes stderr gets that descriptor for the next file or socket that it opens.
fn is_still_for_messages() -> bool {
    // SAFETY: the call has no preconditions.
    [NOT_NOTED, identity()].contains(&ORIGINAL.load(Relaxed)) || unsafe { libc::isatty(STDERR_FILENO) } == 1
}

fn has_room() -> bool {
    let mut wanted = libc::pollfd { fd: STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: that is one valid entry. The call itself fails in a process that may have no descriptors.
    unsafe { libc::poll(&mut wanted, 1, LONGEST_WAIT_MS) != 0 }
}

/// A write raises these on a closed pipe, past the file-size limit, and in a background job.
fn write_without_signals(line: &str) {
    // SAFETY: a zeroed set is an empty one, and the pointer and length are those of `line`.
    unsafe {
        let set_of = |signals: &[libc::c_int]| {
            let mut set = std::mem::zeroed();
            for &signal in signals {
                libc::sigaddset(&mut set, signal);
            }
            set
        };
        let mut mask = set_of(&[]);
        let mut pending = set_of(&[]);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set_of(&[SIGPIPE, SIGXFSZ, SIGTTOU]), &mut mask);
        libc::sigpending(&mut pending);
        if libc::write(STDERR_FILENO, line.as_ptr().cast(), line.len()) < 0 {
            for ours in [SIGPIPE, SIGXFSZ].into_iter().filter(|&it| libc::sigismember(&pending, it) == 0) {
                libc::sigtimedwait(&set_of(&[ours]), std::ptr::null_mut(), &std::mem::zeroed());
            }
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
    }
}

/// Prints one line if that is safe, without the lock of Rust's own stderr, which a fork could leave held.
pub fn warn(message: std::fmt::Arguments<'_>) {
    let line = format!("vramwhy: {message}").replace('\n', " ") + "\n";
    without_cancellation(|| {
        if is_still_for_messages() && has_room() {
            write_without_signals(&line);
        }
    });
}
