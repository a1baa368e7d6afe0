//! The live blocks inside PyTorch's cache.

use std::collections::BTreeMap;

use vramwhy_format::{HeldTensor, Modes, PoolTotals, TensorAlloc, TensorFree, Totals};

use super::Journal;
use crate::hash::FastMap;
use crate::stacks::StackId;
use crate::writer::Landmark;

/// What PyTorch reports about one allocation or free.
#[derive(Clone, Copy)]
pub struct Block {
    pub device: u32,
    pub address: u64,
    pub size: u64,
    /// PyTorch's own totals for the device, afterwards.
    pub allocated: u64,
    pub reserved: u64,
}

#[derive(Default, Clone, Copy)]
struct Figures {
    live: u64,
    peak: u64,
    allocations: u64,
    reserved: u64,
    reserved_peak: u64,
    /// PyTorch's count of live bytes less ours, as last written.
    difference: u64,
}

impl Figures {
    #[cold]
    fn write_pool_totals(&mut self, totals: PoolTotals, difference: u64, journal: &mut Journal) {
        (self.reserved, self.difference) = (totals.reserved, difference);
        self.reserved_peak = self.reserved_peak.max(totals.reserved);
        journal.put(totals);
    }
}

#[derive(Default)]
pub struct TensorLedger {
    live: FastMap<u64, HeldTensor>,
    last_serial: u64,
    devices: Vec<Figures>,
}

impl TensorLedger {
    pub fn last_serial(&self) -> u64 {
        self.last_serial
    }

    pub fn live_bytes(&self, device: u32) -> u64 {
        self.devices.get(device as usize).map_or(0, |figures| figures.live)
    }

    pub fn all_live_bytes(&self) -> u64 {
        self.devices.iter().map(|figures| figures.live).sum()
    }

    /// The bytes of the live tensors that were made after the one with this serial.
    pub fn bytes_after(&self, serial: u64) -> u64 {
        self.live.values().filter(|held| held.serial > serial).map(|held| held.size).sum()
    }

    pub fn addresses_serials_and_sizes(&self) -> Vec<u64> {
        self.live.values().flat_map(|held| [held.address, held.serial, held.size]).collect()
    }

    #[inline]
    fn figures(&mut self, device: u32) -> &mut Figures {
        if self.devices.len() <= device as usize {
            self.add_devices_up_to(device);
        }
        &mut self.devices[device as usize]
    }

    #[cold]
    fn add_devices_up_to(&mut self, device: u32) {
        self.devices.resize(device as usize + 1, Figures::default());
    }

    #[inline]
    pub fn allocate(
        &mut self,
        block: Block,
        requested: Option<u64>,
        modes: Option<Modes>,
        journal: &mut Journal,
    ) {
        let Block { device, address, size, .. } = block;
        let born = journal.tick();
        let (stack, scope) = journal.stacks.python_and_scope(modes);
        let thread = journal.on_this_thread(Some(device));
        let held = HeldTensor {
            serial: self.last_serial + 1,
            device,
            address,
            size,
            requested: requested.unwrap_or(0),
            stack,
            born,
            thread,
            scope,
            pool: 0,
        };
        if let Some(replaced) = self.live.insert(address, held) {
            self.end(replaced, journal);
        }
        self.last_serial += 1;
        journal.in_scope(scope);
        let step = address.wrapping_sub(std::mem::replace(&mut journal.last_address, address)) as i64;
        let stack = journal.stack(stack);
        journal.put(TensorAlloc {
            step,
            size: size as i64,
            padding: requested.map(|asked| size - asked),
            stack,
        });

        journal.in_use.rise(device, size);
        let figures = self.figures(device);
        figures.live += size;
        figures.allocations += 1;
        if figures.live > figures.peak {
            figures.peak = figures.live;
            journal.add_landmark(Landmark::TensorPeak(device));
        }
        self.compare(device, block.allocated, block.reserved, journal);
    }

    #[inline]
    pub fn free(&mut self, block: Block, journal: &mut Journal) {
        if let Some(held) = self.live.remove(&block.address) {
            journal.tick();
            self.end(held, journal);
            self.compare(block.device, block.allocated, block.reserved, journal);
        }
    }

    #[inline(always)]
    fn end(&mut self, held: HeldTensor, journal: &mut Journal) {
        self.figures(held.device).live -= held.size;
        journal.lower_in_use(held.device, held.size);
        journal.put(TensorFree { back: self.last_serial - held.serial });
    }

    /// Writes PyTorch's totals whenever they are news, so that the analyzer can check its own.
    #[inline]
    pub fn compare(&mut self, device: u32, allocated: u64, reserved: u64, journal: &mut Journal) {
        let figures = self.figures(device);
        let difference = allocated.wrapping_sub(figures.live);
        if (figures.reserved, figures.difference) != (reserved, difference) {
            figures.write_pool_totals(
                PoolTotals { device, reserved, allocated, pool: 0 },
                difference,
                journal,
            );
        }
    }

    pub fn write_ledger(&self, totals: &mut BTreeMap<u32, Totals>, journal: &mut Journal) {
        for held in self.live.values() {
            journal.stack(held.stack);
            journal.stack(held.scope);
            journal.put(*held);
        }
        for (device, figures) in (0..).zip(&self.devices).filter(|(_, figures)| figures.allocations > 0) {
            let totals = totals.entry(device).or_default();
            (totals.tensor_peak, totals.tensor_allocations) = (figures.peak, figures.allocations);
            (totals.reserved, totals.reserved_peak) = (figures.reserved, figures.reserved_peak);
        }
    }

    pub fn for_each_stack(&mut self, update: &mut dyn FnMut(&mut StackId)) {
        for held in self.live.values_mut() {
            update(&mut held.stack);
            update(&mut held.scope);
        }
    }
}
