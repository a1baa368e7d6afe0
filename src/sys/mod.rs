//! The system calls that the standard library and nix lack. All of the analyzer's `unsafe` is here.

pub mod cuda;
mod signals;

use std::ffi::CStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use nix::sys::statvfs::statvfs;
use nix::unistd::ForkResult;

pub use signals::{INTERRUPTS, SignalSet, die_of, reset_signal, send_signal, stop_self};

/// In bytes. A filesystem that gives no size, as ramfs does, has no limit.
pub fn free_space(folder: &Path) -> u64 {
    match statvfs(folder) {
        Ok(about) if about.blocks() > 0 => about.blocks_available().saturating_mul(about.fragment_size()),
        _ => u64::MAX,
    }
}

pub fn glibc_version() -> String {
    // SAFETY: the call returns a static C string.
    unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy().into_owned()
}

/// Does `work` in a copy of this process, and returns the copy's pid. It refuses if there is a second
/// thread, so the caller has nothing to promise.
pub fn fork(work: impl FnOnce()) -> io::Result<u32> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("the process has other threads"));
    }
    // SAFETY: there is no other thread, so no lock is held that would stay held in the copy.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child.as_raw() as u32),
        ForkResult::Child => {
            let has_panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err();
            std::process::exit(has_panicked.into())
        }
    }
}

/// The status of a child, if it has ended. nix's `waitpid` loses a death by a real-time signal.
pub fn try_wait(child: u32) -> Option<ExitStatus> {
    let mut status = 0;
    // SAFETY: the call writes one integer.
    let has_ended = unsafe { libc::waitpid(child as libc::pid_t, &mut status, libc::WNOHANG) } != 0;
    has_ended.then(|| ExitStatus::from_raw(status))
}
