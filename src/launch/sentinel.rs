//! An idle process in our group, which sees two things that we cannot.
//!
//! It blocks every signal that we pass on, so those that are pending for it were sent to the whole
//! group. And it goes on running when we get SIGSTOP, which no process can catch, and stops the job.

use std::ffi::c_int;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::proc_status::{is_stopped, pending_signals};
use crate::sys::{self, SignalSet};

/// The subcommand that runs [`run_sentinel`]. It is not for users.
pub const SUBCOMMAND: &str = "internal-sentinel";
const PERIOD: Duration = Duration::from_millis(100);

/// It waits on a pipe from us, and so ends when we do. It has the job's arguments and not our name,
/// so `pkill` picks it exactly when it picks the job.
pub struct Sentinel(Child);

impl Sentinel {
    pub fn start(job: &Command, job_pid: u32, signals: &[c_int]) -> Option<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("sentinel").args([SUBCOMMAND, &job_pid.to_string(), "--"]);
        command.arg(job.get_program()).args(job.get_args());
        command.env_remove("LD_PRELOAD").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        SignalSet::of(signals).set_as_mask_of(&mut command, None);
        command.spawn().ok().map(Self)
    }

    /// The signals that it has been sent, a bit for each.
    pub fn seen(&self) -> Option<u64> {
        pending_signals(self.0.id())
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn run_sentinel(job: u32) {
    let launcher = std::os::unix::process::parent_id();
    // At a limit on threads it still does its other work.
    let _ = std::thread::Builder::new().spawn(move || stop_and_continue_together(launcher, job));
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
}

/// The job's pid cannot pass to another process while the launcher, its parent, is stopped.
fn stop_and_continue_together(launcher: u32, job: u32) {
    let mut were_both_stopped = false;
    let mut has_stopped_job = false;
    loop {
        std::thread::sleep(PERIOD);
        if !is_stopped(launcher) {
            // The launcher passes SIGCONT on, but may have done so just before our SIGSTOP.
            if has_stopped_job && is_stopped(job) {
                sys::send_signal(job, libc::SIGCONT);
            }
            were_both_stopped = false;
            has_stopped_job = false;
        } else if is_stopped(job) {
            were_both_stopped = true;
        } else if were_both_stopped {
            // Someone has continued or killed the job by its own pid.
            sys::send_signal(launcher, libc::SIGCONT);
            were_both_stopped = false;
            has_stopped_job = false;
        } else {
            sys::send_signal(job, libc::SIGSTOP);
            has_stopped_job = true;
        }
    }
}
