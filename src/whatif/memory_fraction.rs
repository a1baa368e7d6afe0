//! A call of `set_per_process_memory_fraction`, which shows only in how the program was refused.

use vramwhy_format::Layer;

use crate::allocator::Settings;
use crate::model::Process;
use crate::units::MIB;

/// PyTorch's message gives the limit to a hundredth of a GiB.
const MESSAGE_PRECISION: u64 = 6 * MIB;

#[derive(Debug, Clone, Copy)]
pub struct FractionInCode {
    pub fraction: f64,
    /// Whether PyTorch's message gave it. If not, `fraction` is the lowest that the recording allows.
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
            if settings.fraction.is_some() || errors.all(|failed| failed.follows_attempt) {
                return None;
            }
            return Some(Self { fraction: (reached + 1) as f64 / total as f64, is_stated: false });
        };
        let agrees = |fraction: f64| bytes(fraction, total).abs_diff(stated) <= MESSAGE_PRECISION;
        if settings.fraction.is_some_and(agrees) {
            return None;
        }
        let measured = stated.max(reached + 1) as f64 / total as f64;
        // People type a fraction with two digits.
        let as_typed = (measured * 100.0).round() / 100.0;
        let is_plausible = bytes(as_typed, total) >= reached && agrees(as_typed);
        Some(Self { fraction: if is_plausible { as_typed } else { measured }, is_stated: true })
    }
}
