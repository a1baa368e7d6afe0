//! Samples what each device has in use, event by event, into its trend.

use super::Ledger;
use super::by_device::ByDevice;
use super::trend::{Course, Trend};
use crate::frameworks::is_in_use_at_once;
use crate::trace::{Event, Stacks};

#[derive(Default)]
struct DeviceTrends {
    in_use: Trend,
    from_driver: Trend,
    has_tensors: bool,
}

#[derive(Default)]
pub struct Trends(ByDevice<DeviceTrends>);

impl Trends {
    /// Of the same bytes as the device's peak in the report.
    pub fn course(&mut self, ordinal: u32, stretches: &[(u64, u64)]) -> Course {
        let device = self.0.entry(ordinal);
        if device.has_tensors { &mut device.in_use } else { &mut device.from_driver }.course(stretches)
    }
}

/// The last sample of the bytes in use on each device.
#[derive(Default)]
pub struct Levels(ByDevice<u64>);

impl Levels {
    /// For where a chunk's events begin.
    pub fn opening(ledger: &Ledger, time: u64, trends: &mut Trends) -> Self {
        let mut levels = Self::default();
        for ordinal in ledger.ordinals() {
            levels.sample(ordinal, true, true, ledger, time, trends);
        }
        levels
    }

    /// `event` must have been applied to `ledger`.
    #[inline]
    pub fn follow(
        &mut self,
        event: &Event,
        ledger: &Ledger,
        stacks: &Stacks,
        time: u64,
        trends: &mut Trends,
    ) {
        match event {
            Event::Tensor(tensor) => self.sample(tensor.device, true, false, ledger, time, trends),
            Event::Allocation(allocation) if allocation.kind.is_on_card() => {
                let is_use = is_in_use_at_once(stacks, allocation);
                if let Some(ordinal) = allocation.device {
                    self.sample(ordinal, is_use, true, ledger, time, trends);
                }
            }
            Event::TensorFree { .. } => self.sample_fall(false, ledger, time, trends),
            Event::Free { .. } => self.sample_fall(true, ledger, time, trends),
            _ => {}
        }
    }

    #[inline]
    fn sample(
        &mut self,
        ordinal: u32,
        of_use: bool,
        of_driver: bool,
        ledger: &Ledger,
        time: u64,
        trends: &mut Trends,
    ) {
        let Some(usage) = ledger.usage(ordinal) else { return };
        let (trends, level) = (trends.0.entry(ordinal), self.0.entry(ordinal));
        trends.has_tensors |= usage.tensors > 0;
        if of_use {
            *level = usage.in_use();
            trends.in_use.add(time, *level);
        }
        if of_driver {
            trends.from_driver.add(time, usage.driver);
        }
    }

    /// A free names no device. Nor may it raise the level: memory that has left the cache looks
    /// used until it is released.
    #[inline]
    fn sample_fall(&mut self, of_driver: bool, ledger: &Ledger, time: u64, trends: &mut Trends) {
        for (ordinal, level) in self.0.iter_mut() {
            let Some(usage) = ledger.usage(ordinal) else { continue };
            let trends = trends.0.entry(ordinal);
            if usage.in_use() < *level {
                *level = usage.in_use();
                trends.in_use.add(time, *level);
            }
            if of_driver {
                trends.from_driver.add(time, usage.driver);
            }
        }
    }
}
