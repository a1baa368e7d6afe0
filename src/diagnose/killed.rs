//! The process died of a signal, and not for lack of GPU memory.

use super::finding::{Finding, Kind, Severity};
use crate::model::{Ending, Fate, Process};
use crate::units::{counted, signal_name, size};

pub fn find(process: &Process, host_kills: Option<u64>) -> Option<Finding> {
    let signal = match process.ending {
        _ if !matches!(process.fate, Fate::FailedFirst | Fate::FailedLater) => return None,
        Ending::Signalled(signal) if signal as i32 != libc::SIGINT => Some(signal),
        Ending::Vanished => None,
        _ => return None,
    };
    let what = signal.map_or("ended without exiting".to_owned(), |signal| {
        format!("was killed by {}", signal_name(signal))
    });
    let mut finding =
        Finding::new(Kind::Killed, 0, format!("The process {what}, and did not run out of GPU memory"));
    finding.say("It was not refused GPU memory as it died.");
    for (ordinal, device) in &process.devices {
        let (Some(total), Some(reading)) = (device.total(), device.end.reading) else { continue };
        let used = device.at_end.driver + reading.outside;
        finding.bytes += device.at_end.driver;
        finding.say(format!(
            "GPU {ordinal} had about {} free of {}.",
            size(total.saturating_sub(used)),
            size(total)
        ));
    }
    finding.fix = match signal.map(|signal| signal as i32) {
        Some(libc::SIGSEGV | libc::SIGABRT | libc::SIGILL | libc::SIGFPE) => {
            "This is a crash in native code. Read its last output, or run it with python -X faulthandler or under gdb."
        }
        Some(libc::SIGBUS) => "Check that /dev/shm and the disks that it maps files from have room.",
        Some(libc::SIGKILL) | None => {
            "Look at host memory and time limits. SIGKILL often comes from the kernel's out-of-memory killer (see dmesg) or from a scheduler."
        }
        Some(_) => "Find who sent the signal: often a scheduler at its time limit, or a launcher after another worker failed.",
    }
    .into();
    if let Some(kills @ 1..) =
        host_kills.filter(|_| signal.is_none_or(|signal| signal as i32 == libc::SIGKILL))
    {
        finding.say(format!(
            "While it ran, the kernel killed {} in the job's control group for lack of host memory.",
            counted(kills, "process")
        ));
        finding.fix = "Give the job more host memory (--mem, or the container's limit), or keep less there: fewer loader workers, less offloading.".into();
    }
    if process.lacks_tail || process.stopped.is_some() {
        finding.severity = Severity::Note;
        finding.title = format!("The process {what}");
        finding.summary = "The recording ends before that, so the state of the GPU then is unknown.".into();
    }
    Some(finding)
}
