//! The process died of a signal, and not for lack of GPU memory.

use anyhow::{Result, bail, ensure};

use crate::diagnose::diagnosis::{Diagnosis, Family, Kind, Severity};
use crate::model::{Ending, FailureOrder, Process};

pub const KIND: Kind = Kind { name: "killed", family: Family::CardHadRoom };

#[derive(Debug, Clone, Copy)]
pub struct CardAtEnd {
    pub ordinal: u32,
    pub free: u64,
    pub total: u64,
}

#[derive(Debug)]
pub struct Killed {
    /// `None` if it vanished.
    pub signal: Option<u32>,
    /// `None` if the recording ends before the process did.
    pub cards: Option<Vec<CardAtEnd>>,
    /// How many processes of its control group the kernel killed for lack of host memory, if that fits
    /// the signal.
    pub host_kills: u64,
}

pub fn find(process: &Process, host_kills: Option<u64>) -> Result<Diagnosis> {
    let is_own = matches!(process.fate, FailureOrder::FailedFirst | FailureOrder::FailedLater);
    ensure!(is_own, "it did not fail by itself");
    let signal = match process.ending {
        Ending::Signalled(signal) if signal as i32 != libc::SIGINT => Some(signal),
        Ending::Vanished => None,
        _ => bail!("no signal but Ctrl-C ended it"),
    };
    let mut cards = Vec::new();
    let mut bytes = 0;
    for (&ordinal, device) in &process.devices {
        let (Some(total), Some(reading)) = (device.total(), device.end.reading) else { continue };
        bytes += device.at_end.driver;
        let free = total.saturating_sub(device.at_end.driver + reading.outside);
        cards.push(CardAtEnd { ordinal, free, total });
    }
    let is_whole = !process.lacks_tail && process.stopped.is_none();
    let may_be_the_kernel = signal.is_none_or(|signal| signal as i32 == libc::SIGKILL);
    let evidence = Killed {
        signal,
        cards: is_whole.then_some(cards),
        host_kills: if may_be_the_kernel { host_kills.unwrap_or(0) } else { 0 },
    };
    let severity = if is_whole { Severity::Cause } else { Severity::Note };
    Ok(Diagnosis { severity, ..Diagnosis::new(KIND, evidence, bytes) })
}
