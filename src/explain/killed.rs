//! A signal that ended the process.

use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::killed::{CardAtEnd, Killed};
use crate::units::{counted, signal_name, size};

pub fn words(_: &Diagnosis, evidence: &Killed) -> Wording {
    let what = match evidence.signal {
        Some(signal) => format!("was killed by {}", signal_name(signal)),
        None => "ended without exiting".to_owned(),
    };
    let mut words = Wording::titled(format!("The process {what}"));
    match &evidence.cards {
        None => words.say("The recording ends before that, so the state of the GPU then is unknown."),
        Some(cards) => {
            words.title += ", and did not run out of GPU memory";
            words.say("It was not refused GPU memory as it died.");
            for &CardAtEnd { ordinal, free, total } in cards {
                words.say(format!("GPU {ordinal} had about {} free of {}.", size(free), size(total)));
            }
        }
    }
    if evidence.host_kills > 0 {
        let kills = counted(evidence.host_kills, "process");
        words.say(format!(
            "While it ran, the kernel killed {kills} in the job's control group for lack of host memory."
        ));
    }
    words.with_fix(match evidence.signal.map(|signal| signal as i32) {
        _ if evidence.host_kills > 0 => {
            "Give the job more host memory (--mem, or the container's limit), or keep less there: fewer \
             loader workers, less offloading."
        }
        Some(libc::SIGSEGV | libc::SIGABRT | libc::SIGILL | libc::SIGFPE) => {
            "This is a crash in native code. Read its last output, or run it with python -X faulthandler \
             or under gdb."
        }
        Some(libc::SIGBUS) => "Check that /dev/shm and the disks that it maps files from have room.",
        Some(libc::SIGKILL) | None => {
            "Look at host memory and time limits. SIGKILL often comes from the kernel's out-of-memory \
             killer (see dmesg) or from a scheduler."
        }
        Some(_) => {
            "Find who sent the signal: often a scheduler at its time limit, or a launcher after another \
             worker failed."
        }
    })
}
