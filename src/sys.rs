//! The few system calls that the standard library lacks. All of the analyzer's `unsafe` is here.

use std::ffi::{CString, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub fn user_id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() }
}

pub fn forbids_execution(folder: &Path) -> bool {
    let Ok(path) = CString::new(folder.as_os_str().as_bytes()) else { return true };
    let mut about = MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the path is a C string, and the answer is read only if it was written.
    unsafe {
        libc::statvfs(path.as_ptr(), about.as_mut_ptr()) == 0
            && about.assume_init().f_flag & libc::ST_NOEXEC != 0
    }
}

#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

pub struct Signal {
    pub number: c_int,
    /// True for what a terminal sends.
    pub from_kernel: bool,
}

impl SignalSet {
    pub fn of(signals: &[c_int]) -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: sigemptyset initialises the set before the others use it.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for &signal in signals {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            Self(set.assume_init())
        }
    }

    fn apply(&self, how: c_int) -> Self {
        let mut previous = Self::of(&[]);
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut previous.0) };
        previous
    }

    /// Blocks these signals as well, and returns the mask that was in force.
    pub fn block(&self) -> Self {
        self.apply(libc::SIG_BLOCK)
    }

    pub fn make_the_mask(&self) {
        self.apply(libc::SIG_SETMASK);
    }

    /// Has `command` start with exactly these signals blocked, and those in `ignored` ignored.
    pub fn give_to(self, command: &mut Command, ignored: Vec<c_int>) {
        let prepare = move || {
            for &signal in &ignored {
                set_disposition(signal, libc::SIG_IGN);
            }
            self.make_the_mask();
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe { command.pre_exec(prepare) };
    }

    /// Waits for one of these signals, which must be blocked. `None` if the wait was interrupted.
    pub fn wait(&self) -> Option<Signal> {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: the set is initialised, and a zeroed siginfo_t is a valid one.
        let (number, code) =
            unsafe { (libc::sigwaitinfo(&self.0, info.as_mut_ptr()), info.assume_init().si_code) };
        (number > 0).then_some(Signal { number, from_kernel: code == libc::SI_KERNEL })
    }
}

/// Returns the disposition that was in force.
fn set_disposition(signal: c_int, disposition: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: only SIG_DFL and SIG_IGN are passed here, so no code of ours runs as a handler.
    unsafe { libc::signal(signal, disposition) }
}

/// Gives `signal` its default action, and says whether it was being ignored.
pub fn reset_signal(signal: c_int) -> bool {
    set_disposition(signal, libc::SIG_DFL) == libc::SIG_IGN
}

pub fn shares_our_group(pid: u32) -> bool {
    // SAFETY: the calls have no preconditions.
    unsafe { libc::getpgid(pid as libc::pid_t) == libc::getpgrp() }
}

pub fn send_signal(pid: u32, signal: c_int) {
    // SAFETY: the call has no preconditions.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// Ends this process by `signal`, so that our parent sees what it would have seen without us. It
/// leaves no core file, which could overwrite the program's.
pub fn die_of(signal: c_int) {
    // SAFETY: the request takes one integer.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
    reset_signal(signal);
    SignalSet::of(&[]).make_the_mask();
    send_signal(std::process::id(), signal);
}
