//! The driver granted more than the card has. On WSL it does so with no error, and uses the host's memory.

use anyhow::{Context, Result, ensure};

use crate::diagnose::{Diagnosis, Family, Kind, Severity};
use crate::model::Device;

pub const KIND: Kind = Kind { name: "spill", family: Family::Work };

#[derive(Debug)]
pub struct Spill {
    pub card: u64,
    pub granted: u64,
    /// The peak in use, if tensors were seen and that would have fitted. The excess was then idle cache.
    pub in_use: Option<u64>,
}

pub fn find(ordinal: u32, device: &Device) -> Result<Diagnosis> {
    let card = device.total().context("the size of the card is not known")?;
    ensure!(device.spilled() > 0, "the driver granted no more than the card has");
    let peak = device.peak().bytes;
    let in_use = if device.has_tensors() && peak <= card { Some(peak) } else { None };
    let diagnosis =
        Diagnosis::new(KIND, Spill { card, granted: device.driver_peak, in_use }, device.spilled());
    Ok(Diagnosis { severity: Severity::Warning, device: Some(ordinal), ..diagnosis })
}
