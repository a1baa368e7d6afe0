//! A limit that the program set in its own code, which shows only in how it was refused.

use vramwhy_format::Layer;

use crate::allocator::Settings;
use crate::model::Process;
use crate::units::MIB;

/// PyTorch's message gives the limit to a hundredth of a GiB.
const MESSAGE_PRECISION: u64 = 6 * MIB;

#[derive(Debug, Clone, Copy)]
pub struct FractionInCode {
    pub fraction: f64,
    /// If not, this is the lowest that the recording allows.
    pub is_stated: bool,
}

pub fn bytes(fraction: f64, card: u64) -> u64 {
    (fraction * card as f64) as u64
}

impl FractionInCode {
    pub fn find(process: &Process, device: u32, total: u64, settings: Settings) -> Option<Self> {
        let on_device = process.failures.kept.iter().filter(|failed| failed.failure.device == Some(device));
        let mut errors = on_device.filter(|failed| failed.failure.layer == Layer::Pool).peekable();
        errors.peek()?;
        let reached = process.devices.get(&device)?.segments_peak;
        let Some(stated) = process.stated_limit() else {
            // Only a limit makes PyTorch give up without asking the driver.
            let is_limited = settings.fraction.is_none() && errors.any(|failed| !failed.follows_attempt);
            return is_limited
                .then(|| Self { fraction: (reached + 1) as f64 / total as f64, is_stated: false });
        };
        let agrees = |&fraction: &f64| bytes(fraction, total).abs_diff(stated) <= MESSAGE_PRECISION;
        if settings.fraction.filter(agrees).is_some() {
            return None;
        }
        let measured = stated.max(reached + 1) as f64 / total as f64;
        let as_typed = Some((measured * 100.0).round() / 100.0).filter(|&it| bytes(it, total) >= reached);
        Some(Self { fraction: as_typed.filter(agrees).unwrap_or(measured), is_stated: true })
    }
}
