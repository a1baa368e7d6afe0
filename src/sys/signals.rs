//! Signals by number, since nix's `Signal` cannot hold a real-time one.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::signal::{SigSet, SigmaskHow};

/// These ask a program to end.
pub const INTERRUPTS: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// We ignore these, to get an error from a write that fails. A child gets what our parent chose.
const WRITE_SIGNALS: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
static WAS_IGNORED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// Runs before `main`, by when Rust has overwritten the disposition of SIGPIPE. That is safe because
/// it uses only libc and atomics.
#[ctor::ctor(unsafe)]
fn ignore_write_signals() {
    for (signal, was_ignored) in WRITE_SIGNALS.into_iter().zip(&WAS_IGNORED) {
        was_ignored.store(set_ignored(signal, true), Relaxed);
    }
}

#[derive(Clone, Copy)]
pub struct SignalSet(SigSet);

pub struct Signal {
    pub number: c_int,
    /// True for what a terminal sends.
    pub from_kernel: bool,
}

impl SignalSet {
    pub fn of(signals: &[c_int]) -> Self {
        let mut set = *SigSet::empty().as_ref();
        // SAFETY: the set is initialised, and sigaddset refuses a number that is no signal.
        unsafe {
            for &signal in signals {
                libc::sigaddset(&mut set, signal);
            }
            Self(SigSet::from_sigset_t_unchecked(set))
        }
    }

    fn swap_mask(&self, how: SigmaskHow) -> Self {
        Self(self.0.thread_swap_mask(how).expect("only an invalid `how` can fail"))
    }

    /// Blocks these signals as well, and returns the mask that was in force.
    pub fn block(&self) -> Self {
        self.swap_mask(SigmaskHow::SIG_BLOCK)
    }

    pub fn set_as_mask(&self) {
        self.swap_mask(SigmaskHow::SIG_SETMASK);
    }

    /// Has `command` start with exactly these signals blocked, and with `ignored` ignored.
    pub fn set_as_mask_of(self, command: &mut Command, ignored: Option<c_int>) {
        let prepare = move || {
            for (signal, was_ignored) in WRITE_SIGNALS.into_iter().zip(&WAS_IGNORED) {
                set_ignored(signal, was_ignored.load(Relaxed));
            }
            if let Some(signal) = ignored {
                set_ignored(signal, true);
            }
            Ok(self.0.thread_set_mask()?)
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe { command.pre_exec(prepare) };
    }

    /// Waits for one of these signals, which must be blocked. `None` if the wait was interrupted.
    pub fn wait_interruptibly(&self) -> Option<Signal> {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: the set is initialised, and the call writes one siginfo_t.
        let number = unsafe { libc::sigwaitinfo(self.0.as_ref(), info.as_mut_ptr()) };
        // SAFETY: a zeroed siginfo_t is a valid one.
        let code = unsafe { info.assume_init() }.si_code;
        (number > 0).then_some(Signal { number, from_kernel: code == libc::SI_KERNEL })
    }

    /// Waits for one of these signals, which must be blocked, and returns its number.
    pub fn wait(&self) -> c_int {
        loop {
            if let Some(signal) = self.wait_interruptibly() {
                return signal.number;
            }
        }
    }

    /// Takes one of these signals if any is pending, without waiting. They must be blocked.
    pub fn take_pending(&self) {
        let no_time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the set is initialised, and the signal's details are not asked for.
        unsafe { libc::sigtimedwait(self.0.as_ref(), std::ptr::null_mut(), &no_time) };
    }
}

/// Ignores `signal`, or gives it its default action. Returns whether it was being ignored.
fn set_ignored(signal: c_int, is_ignored: bool) -> bool {
    // SAFETY: neither disposition runs code of ours as a handler.
    unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) == libc::SIG_IGN }
}

/// Gives `signal` its default action, and says whether it was being ignored.
pub fn reset_signal(signal: c_int) -> bool {
    set_ignored(signal, false)
}

pub fn send_signal(pid: u32, signal: c_int) {
    // SAFETY: the call has no preconditions.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// Stops this process by `signal`, which must be blocked, and returns once it is continued.
pub fn stop_self(signal: c_int) {
    send_signal(std::process::id(), signal);
    let mask = SignalSet::of(&[signal]).swap_mask(SigmaskHow::SIG_UNBLOCK);
    mask.set_as_mask();
}

/// Ends this process by `signal`, so that our parent sees what it would have seen without us. It
/// leaves no core file, which could overwrite the program's.
pub fn die_of(signal: c_int) {
    let _ = nix::sys::prctl::set_dumpable(false);
    reset_signal(signal);
    // Any other signal that is pending stays blocked, or it might be the one to end us.
    SignalSet::of(&[signal]).swap_mask(SigmaskHow::SIG_UNBLOCK);
    send_signal(std::process::id(), signal);
}
