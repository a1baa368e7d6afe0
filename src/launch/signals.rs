//! Makes the job get each signal exactly once, as it would without us.
//!
//! The job stays in our process group, so it keeps the terminal. A signal sent to us alone must be
//! passed on. One sent to the whole group (Ctrl-C, `timeout`, a scheduler) has reached the job
//! already, and a second would cut its clean-up short. Nothing in a signal says which it was, so an
//! idle witness process stands in the group, with these signals blocked, and we look at what it got.

use std::ffi::c_int;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use libc::{
    SIGABRT, SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGIO, SIGPROF, SIGPWR, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
    SIGVTALRM, SIGXCPU,
};

use crate::sys::{self, SignalSet};

/// The subcommand that runs [`stand_witness`]. It is not for users.
pub const SUBCOMMAND: &str = "internal-witness";

/// Every signal that would end us, and that is not a fault of our own.
fn passed_on() -> Vec<c_int> {
    let standard = [
        SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGVTALRM, SIGPROF,
        SIGIO, SIGPWR,
    ];
    standard.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).collect()
}

/// Time for a sender that signals the processes of a job one by one to reach the witness.
const SETTLING_TIME: Duration = Duration::from_millis(30);

/// Runs `command` to its end. `started` is told its pid.
pub fn supervise(mut command: Command, started: impl FnOnce(u32)) -> io::Result<ExitStatus> {
    let awaited = SignalSet::of(&[&passed_on()[..], &[SIGCHLD]].concat());
    let original_mask = awaited.block();
    // While SIGCHLD is ignored, the kernel discards the status that we are here to collect.
    let ignored = if sys::reset_signal(SIGCHLD) { vec![SIGCHLD] } else { Vec::new() };
    original_mask.give_to(&mut command, ignored);
    let outcome = wait_for(command, awaited, started);
    // Signals stay blocked no longer than the job runs, but one that arrived as it ended was its own.
    discard_pending();
    original_mask.make_the_mask();
    outcome
}

fn wait_for(mut command: Command, awaited: SignalSet, started: impl FnOnce(u32)) -> io::Result<ExitStatus> {
    let mut job = command.spawn()?;
    let mut witness = Witness::start(&command);
    started(job.id());
    // Signals that the witness has seen, and that we have yet to take from our own queue.
    let mut sent_to_group = 0;
    loop {
        if let Some(status) = job.try_wait()? {
            return Ok(status);
        }
        let Some(signal) = awaited.wait().filter(|signal| signal.number != SIGCHLD) else { continue };
        std::thread::sleep(SETTLING_TIME);
        let seen = witness.as_ref().and_then(|witness| pending_signals(witness.0.id()));
        if seen.is_some_and(|seen| seen != 0) {
            // A pending signal cannot be cleared from outside, so the next one needs a new witness.
            witness = Witness::start(&command);
        }
        sent_to_group |= seen.unwrap_or(0);
        let reached_job =
            if seen.is_some() { sent_to_group & bit(signal.number) != 0 } else { signal.from_kernel };
        // The same signal again within the settling time, as `timeout` sends, is part of this one.
        if reached_job && sys::shares_our_group(job.id()) {
            take_if_pending(signal.number);
        } else {
            sys::send_signal(job.id(), signal.number);
        }
        sent_to_group &= !bit(signal.number);
    }
}

fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

fn pending_signals(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("ShdPnd:"))?.trim(), 16).ok()
}

fn take_if_pending(signal: c_int) {
    if pending_signals(std::process::id()).is_some_and(|pending| pending & bit(signal) != 0) {
        SignalSet::of(&[signal]).wait();
    }
}

fn discard_pending() {
    let pending = pending_signals(std::process::id()).unwrap_or(0);
    passed_on().into_iter().filter(|&signal| pending & bit(signal) != 0).for_each(take_if_pending);
}

/// It waits on a pipe from us, and so ends when we do. It has the job's arguments and not our name,
/// so `pkill` picks it exactly when it picks the job.
struct Witness(Child);

impl Witness {
    fn start(job: &Command) -> Option<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("witness").args([SUBCOMMAND, "--"]).arg(job.get_program()).args(job.get_args());
        command.env_remove("LD_PRELOAD").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        SignalSet::of(&passed_on()).give_to(&mut command, Vec::new());
        command.spawn().ok().map(Self)
    }
}

pub fn stand_witness() {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
