//! Makes the job get each signal exactly once, as it would without us.
//!
//! The job stays in our process group, so it keeps the terminal. A signal sent to us alone must be
//! passed on. One sent to the whole group (Ctrl-C, `timeout`, a scheduler) has reached the job
//! already, and a second would cut its clean-up short. Nothing in a signal says which it was, so an
//! idle sentinel process stands in the group, with these signals blocked, and we look at what it got.

use std::ffi::c_int;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use libc::{
    SIGABRT, SIGALRM, SIGCHLD, SIGCONT, SIGIO, SIGKILL, SIGPROF, SIGPWR, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1,
    SIGUSR2, SIGVTALRM, SIGWINCH, SIGXCPU,
};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::proc_status::{bit, ignored_signals, is_stopped, pending_signals};
use super::sentinel::Sentinel;
use crate::sys::{self, INTERRUPTS, SignalSet};

const STOPS: [c_int; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

/// Time for a sender that signals the processes of a job one by one to reach the sentinel.
const SETTLING_TIME: Duration = Duration::from_millis(30);

/// Every signal that would end us, and that is not a fault of our own.
fn fatal() -> Vec<c_int> {
    let others = [SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGVTALRM, SIGPROF, SIGIO, SIGPWR];
    INTERRUPTS.into_iter().chain(others).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).collect()
}

fn forwarded() -> Vec<c_int> {
    [&fatal()[..], &STOPS, &[SIGCONT, SIGWINCH]].concat()
}

/// Becomes `command`, and returns only if that cannot be started.
pub fn replace_self(mut command: Command) -> io::Error {
    let mask = SignalSet::of(&[]).block();
    mask.set_as_mask_of(&mut command, None);
    command.exec()
}

/// Runs `command` to its end. `started` is told its pid.
///
/// The signals that would end us stay blocked afterwards, so that none can change the exit status.
pub fn supervise(mut command: Command, started: impl FnOnce(u32)) -> io::Result<ExitStatus> {
    let awaited = SignalSet::of(&[&forwarded()[..], &[SIGCHLD]].concat());
    let original_mask = awaited.block();
    // While SIGCHLD is ignored, the kernel discards the status that we are here to collect.
    let ignored = if sys::reset_signal(SIGCHLD) { Some(SIGCHLD) } else { None };
    original_mask.set_as_mask_of(&mut command, ignored);

    let mut job = command.spawn()?;
    let pid = job.id();
    let mut sentinel = Sentinel::start(&command, pid, &forwarded());
    started(pid);
    // Signals that the sentinel has seen, and that we have yet to take from our own queue.
    let mut sent_to_group = 0;
    // A job may handle or ignore a stop signal, so we stop only once it has.
    let mut awaited_stop = None;
    loop {
        super::orphans::reap_censuses();
        if let Some(status) = job.try_wait()? {
            return Ok(status);
        }
        if let Some(signal) = awaited_stop
            && is_stopped(pid)
            && !is_pending(SIGCONT)
        {
            awaited_stop = None;
            sys::stop_self(signal);
        }
        let Some(signal) = awaited.wait_interruptibly().filter(|signal| signal.number != SIGCHLD) else {
            continue;
        };
        std::thread::sleep(SETTLING_TIME);
        let seen = sentinel.as_ref().and_then(Sentinel::seen);
        if seen.is_some_and(|seen| seen != 0) {
            // A pending signal cannot be cleared from outside, so the next one needs a new sentinel.
            sentinel = Sentinel::start(&command, pid, &forwarded());
        }
        sent_to_group |= seen.unwrap_or(0);
        let was_sent_to_group =
            if seen.is_some() { sent_to_group & bit(signal.number) != 0 } else { signal.from_kernel };
        sent_to_group &= !bit(signal.number);
        if STOPS.contains(&signal.number) {
            // The kernel drops a pending stop when SIGCONT comes, and the sentinel has lost it too.
            if is_pending(SIGCONT) {
                continue;
            }
            awaited_stop = Some(signal.number);
        } else if signal.number == SIGCONT {
            awaited_stop = None;
            if STOPS.into_iter().any(is_pending) {
                continue;
            }
        }
        // When the processes are continued one by one and we come last, the sentinel stops the job again.
        let has_had_no_effect = signal.number == SIGCONT && is_stopped(pid);
        let shares_our_group = getpgid(Some(Pid::from_raw(pid as i32))) == Ok(getpgrp());
        // The same signal again within the settling time, as `timeout` sends, is part of this one.
        if was_sent_to_group && shares_our_group && !has_had_no_effect {
            take_if_pending(signal.number);
        } else {
            sys::send_signal(pid, signal.number);
        }
    }
}

/// How [`in_child`] ended.
pub enum Outcome {
    Done,
    Interrupted,
    Failed(ExitStatus),
}

/// After [`supervise`], does `work` in a child process. Neither a crash there nor a signal can then
/// end this one, and a signal that asks us to end, such as Ctrl-C, ends the child.
pub fn in_child(work: impl Fn()) -> Outcome {
    // A signal that arrived as the job ended was the job's own.
    forwarded().into_iter().for_each(take_if_pending);
    SignalSet::of(&[&fatal()[..], &[SIGCHLD]].concat()).set_as_mask();
    // A blocked signal is kept even if it is ignored, as SIGHUP is under nohup.
    let ignored = ignored_signals(std::process::id()).unwrap_or(0);
    let not_ignored = INTERRUPTS.into_iter().filter(|&signal| ignored & bit(signal) == 0);
    let awaited = SignalSet::of(&not_ignored.chain([SIGCHLD]).collect::<Vec<_>>());
    let Ok(child) = sys::fork(&work) else {
        // At a limit on processes, the report is still worth having.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        return Outcome::Done;
    };
    let mut is_interrupted = false;
    loop {
        match sys::try_wait(child) {
            Some(status) if status.success() => return Outcome::Done,
            Some(_) if is_interrupted => return Outcome::Interrupted,
            Some(status) => return Outcome::Failed(status),
            None => {}
        }
        if awaited.wait_interruptibly().is_some_and(|signal| signal.number != SIGCHLD) {
            sys::send_signal(child, SIGKILL);
            is_interrupted = true;
        }
    }
}

fn is_pending(signal: c_int) -> bool {
    pending_signals(std::process::id()).is_some_and(|pending| pending & bit(signal) != 0)
}

fn take_if_pending(signal: c_int) {
    SignalSet::of(&[signal]).take_pending();
}
