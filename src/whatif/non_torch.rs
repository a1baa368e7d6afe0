//! How much of the card was not PyTorch's to have: other libraries, contexts and neighbours.

use rustc_hash::FxHashMap;
use vramwhy_format::Reading;

use super::source::Source;
use crate::frameworks::is_torch_allocator;
use crate::model::Ledger;
use crate::trace::{Allocation, Stacks};
use crate::units::MIB;

/// The driver may refuse a request with this much more than it reported free.
const DRIVERS_OWN: u64 = 64 * MIB;

pub struct NonTorchMemory {
    device: u32,
    total: u64,
    /// The sizes of the allocator's own allocations, by id. They are its own before a tensor shows it.
    cache: FxHashMap<u64, u64>,
    cache_bytes: u64,
    libraries: u64,
    is_stale: bool,
    /// What the latest measurement found beyond the ledger.
    unexplained: u64,
    /// The least that would account for the driver's latest refusals.
    implied: u64,
}

impl NonTorchMemory {
    pub fn new(source: &Source) -> Self {
        Self {
            device: source.device,
            total: source.total,
            cache: FxHashMap::default(),
            cache_bytes: 0,
            libraries: 0,
            is_stale: false,
            unexplained: source.unexplained,
            implied: 0,
        }
    }

    pub fn add(&mut self, allocation: &Allocation, stacks: &Stacks) {
        if allocation.device == Some(self.device) && allocation.kind.is_on_card() {
            match is_torch_allocator(stacks, allocation.origin.native) {
                true => self.adopt(allocation),
                false => self.expire(),
            }
        }
    }

    /// Counts `memory` as part of the cache, whoever asked the driver for it.
    pub fn adopt(&mut self, memory: &Allocation) {
        if self.cache.insert(memory.id, memory.size).is_none() {
            self.cache_bytes += memory.size;
            self.expire();
        }
    }

    pub fn remove(&mut self, id: u64) {
        self.cache_bytes -= self.cache.remove(&id).unwrap_or(0);
        self.expire();
    }

    pub fn measure(&mut self, reading: &Reading, ledger: &Ledger) {
        self.unexplained = reading.total.saturating_sub(reading.free).saturating_sub(self.explained(ledger));
    }

    pub fn note_refusal(&mut self, size: u64) {
        self.implied = self.implied.max((self.total + 1).saturating_sub(self.cache_bytes + size));
    }

    /// A visit's ledger lacks its own event, so what that does is read at the next.
    pub fn expire(&mut self) {
        self.is_stale = true;
    }

    #[inline]
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Returns whether other libraries have taken more.
    pub fn refresh(&mut self, ledger: &Ledger) -> bool {
        let before = self.libraries;
        (self.libraries, self.is_stale) = (self.explained(ledger).saturating_sub(self.cache_bytes), false);
        self.libraries > before
    }

    /// The whole of it, while the cache holds `reserved`. Measurements are rationed, so the latest is
    /// corrected by what the driver has granted and refused since.
    pub fn beside(&mut self, reserved: u64) -> u64 {
        let (measured, implied) =
            (self.libraries.saturating_add(self.unexplained), std::mem::take(&mut self.implied));
        let bytes =
            if implied.saturating_sub(measured) <= DRIVERS_OWN { measured.max(implied) } else { measured };
        let bytes = bytes.min(self.total.saturating_sub(reserved));
        self.unexplained = bytes.saturating_sub(self.libraries);
        bytes
    }

    fn explained(&self, ledger: &Ledger) -> u64 {
        ledger.usage(self.device).map_or(0, |usage| usage.explained())
    }
}
