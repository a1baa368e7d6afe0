//! The peak that `--max-peak` limits, as a range where events are missing.

use crate::model::Process;
use crate::units::{process_name, size};

/// The most that one process had in use on one GPU.
pub struct Peak {
    /// The GPU and the process, in words.
    pub place: String,
    pub at_least: u64,
    pub at_most: u64,
}

impl Peak {
    /// Each chunk restates the peaks of tensors and of the driver, so a gap in the events does not lose
    /// them. It can lose the peak of the two together.
    pub fn of(process: &Process, ordinal: u32) -> Self {
        let device = &process.devices[&ordinal];
        let at_least = device.least_peak();
        let at_most = match device.segments_peak {
            _ if process.gaps.is_empty() || process.is_snapshot() => at_least,
            0 => device.driver_peak + device.tensor_peak,
            _ => device.driver_peak,
        };
        let place = format!("GPU {ordinal} of {}", process_name(process.rank(), process.identity.pid));
        Self { place, at_least, at_most: at_most.max(at_least) }
    }

    pub fn in_words(&self) -> String {
        format!("{}{}", if self.at_most > self.at_least { "at least " } else { "" }, size(self.at_least))
    }
}
