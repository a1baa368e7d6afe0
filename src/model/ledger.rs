//! What is live in one process, kept up to date event by event.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use vramwhy_format::{Kind, Segment};

use super::by_device::ByDevice;
use crate::trace::{Allocation, Event, Tensor};

/// The driver backs `cuMemAlloc` with pages of this size, and lets small allocations share one.
const PAGE: u64 = 2 << 20;

/// The sums for one device.
#[derive(Debug, Default, Clone)]
pub struct Usage {
    /// Bytes asked of the driver.
    pub driver: u64,
    pub tensors: u64,
    /// The part of `driver` that PyTorch's cache holds.
    pub segments: u64,
    /// The bytes of `cuMemAlloc` allocations, and of the pages that they fill alone.
    paged: u64,
    whole_pages: u64,
    /// How many allocations have an end in each of the other pages.
    shared_pages: FxHashMap<u64, u32>,
    /// Reserved and allocated bytes, by pool. Pool 0 is the memory kept for graphs.
    pools: BTreeMap<u64, (u64, u64)>,
}

impl Usage {
    /// What the card loses to the unused ends of pages.
    pub fn rounding(&self) -> u64 {
        (self.whole_pages + self.shared_pages.len() as u64 * PAGE).saturating_sub(self.paged)
    }

    /// What the driver's pools keep beyond what is allocated from them.
    pub fn pool_reserve(&self) -> u64 {
        self.pools.values().map(|(reserved, used)| reserved.saturating_sub(*used)).sum()
    }

    /// All of the card that the ledger explains.
    pub fn explained(&self) -> u64 {
        self.driver + self.rounding() + self.pool_reserve()
    }

    /// What the program is using: tensors, and whatever it has from the driver besides their cache.
    pub fn in_use(&self) -> u64 {
        self.tensors + self.driver.saturating_sub(self.segments)
    }

    fn count(&mut self, allocation: &Allocation, sign: i64) {
        let add = |sum: &mut u64, bytes: u64| *sum = sum.saturating_add_signed(sign * bytes as i64);
        add(&mut self.driver, allocation.size);
        match allocation.kind {
            Kind::Graph => add(&mut self.pools.entry(0).or_default().1, allocation.size),
            Kind::Pooled if allocation.parent != 0 => {
                add(&mut self.pools.entry(allocation.parent).or_default().1, allocation.size)
            }
            Kind::Device if allocation.size > 0 => {
                let (start, end) = (allocation.address, allocation.address.saturating_add(allocation.size));
                add(&mut self.paged, allocation.size);
                add(&mut self.whole_pages, (end / PAGE).saturating_sub(start.div_ceil(PAGE)) * PAGE);
                for page in [start, end].into_iter().filter(|edge| edge % PAGE != 0).map(|edge| edge / PAGE) {
                    let users = self.shared_pages.entry(page).or_default();
                    *users = users.saturating_add_signed(sign as i32);
                    if *users == 0 {
                        self.shared_pages.remove(&page);
                    }
                }
            }
            _ => {}
        }
    }
}

#[derive(Default, Clone)]
pub struct Ledger {
    pub allocations: BTreeMap<u64, Allocation>,
    /// By the id of the allocation or mapping.
    pub segments: BTreeMap<u64, Segment>,
    pub tensors: FxHashMap<u64, Tensor>,
    usage: ByDevice<Usage>,
}

impl Ledger {
    #[inline]
    pub fn usage(&self, device: u32) -> Option<&Usage> {
        self.usage.get(device)
    }

    pub fn ordinals(&self) -> impl Iterator<Item = u32> {
        self.usage.ordinals()
    }

    /// The memory behind an entry: itself, or what it maps.
    pub fn backing<'a>(&'a self, allocation: &'a Allocation) -> Option<&'a Allocation> {
        if allocation.kind == Kind::Mapping {
            self.allocations.get(&allocation.parent)
        } else {
            Some(allocation)
        }
    }

    #[inline]
    fn on(&mut self, device: u32) -> &mut Usage {
        self.usage.entry(device)
    }

    #[inline(always)]
    pub fn apply(&mut self, event: &Event) {
        let gone = match event {
            Event::Tensor(tensor) => {
                self.on(tensor.device).tensors += tensor.size;
                self.tensors.insert(tensor.serial, *tensor)
            }
            Event::TensorFree { serial } => self.tensors.remove(serial),
            _ => return self.apply_to_driver(event),
        };
        if let Some(tensor) = gone {
            self.on(tensor.device).tensors -= tensor.size;
        }
    }

    fn apply_to_driver(&mut self, event: &Event) {
        match event {
            Event::Allocation(allocation) => {
                self.free(allocation.id);
                self.count(allocation, 1);
                self.allocations.insert(allocation.id, allocation.clone());
            }
            Event::Free { id } => self.free(*id),
            Event::Segment(segment)
                if self.allocations.contains_key(&segment.id) && !self.segments.contains_key(&segment.id) =>
            {
                self.segments.insert(segment.id, *segment);
                self.count_segment(segment.id, 1);
            }
            Event::MemPoolReserve(reserve) => {
                self.on(reserve.device).pools.entry(reserve.handle).or_default().0 = reserve.bytes
            }
            _ => {}
        }
    }

    fn free(&mut self, id: u64) {
        if self.segments.remove(&id).is_some() {
            self.count_segment(id, -1);
        }
        if let Some(allocation) = self.allocations.remove(&id) {
            self.count(&allocation, -1);
        }
    }

    fn count(&mut self, allocation: &Allocation, sign: i64) {
        if let Some(device) = allocation.device.filter(|_| allocation.kind.is_on_card()) {
            self.on(device).count(allocation, sign);
        }
    }

    fn count_segment(&mut self, id: u64, sign: i64) {
        let Some(segment) = self.allocations.get(&id) else { return };
        if let Some(device) =
            self.backing(segment).filter(|memory| memory.kind.is_on_card()).and_then(|memory| memory.device)
        {
            let change = sign * segment.size as i64;
            let usage = self.on(device);
            usage.segments = usage.segments.saturating_add_signed(change);
        }
    }
}
