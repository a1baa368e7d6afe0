//! What is live in one process, kept up to date event by event.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use vramwhy_format::{Kind, MemPoolReserve};

use super::by_device::ByDevice;
use crate::trace::{Allocation, POOLS, Pool, Segment, Tensor};

/// The driver backs `cuMemAlloc` with pages of this size, and lets small allocations share one.
const PAGE: u64 = 2 << 20;

#[derive(Debug, Default, Clone, Copy)]
pub struct PoolUsage {
    pub tensors: u64,
    pub segments: u64,
}

/// The sums for one device.
#[derive(Debug, Default, Clone)]
pub struct Usage {
    /// Bytes asked of the driver.
    pub driver: u64,
    pub tensors: u64,
    /// The part of `driver` that pools hold.
    pub segments: u64,
    pools: [PoolUsage; POOLS],
    /// The bytes of `cuMemAlloc` allocations, and of the pages that they fill alone.
    paged: u64,
    whole_pages: u64,
    /// How many allocations have an end in each of the other pages.
    shared_pages: FxHashMap<u64, u32>,
    /// Reserved and allocated bytes, by memory pool. The handle 0 is the memory kept for graphs.
    mem_pools: BTreeMap<u64, (u64, u64)>,
}

impl Usage {
    #[inline]
    pub fn of(&self, pool: Pool) -> PoolUsage {
        self.pools[usize::from(pool.id)]
    }

    /// What the card loses to the unused ends of pages.
    pub fn rounding(&self) -> u64 {
        (self.whole_pages + self.shared_pages.len() as u64 * PAGE).saturating_sub(self.paged)
    }

    /// What the driver's memory pools keep beyond what is allocated from them.
    pub fn pool_reserve(&self) -> u64 {
        self.mem_pools.values().map(|(reserved, used)| reserved.saturating_sub(*used)).sum()
    }

    /// All of the card that the ledger explains.
    pub fn explained(&self) -> u64 {
        self.driver + self.rounding() + self.pool_reserve()
    }

    /// What the program is using: tensors, and whatever it has from the driver besides their pools.
    pub fn in_use(&self) -> u64 {
        self.tensors + self.driver.saturating_sub(self.segments)
    }

    fn count(&mut self, allocation: &Allocation, sign: i64) {
        let add = |sum: &mut u64, bytes: u64| *sum = sum.saturating_add_signed(sign * bytes as i64);
        add(&mut self.driver, allocation.size);
        match allocation.kind {
            Kind::Graph => add(&mut self.mem_pools.entry(0).or_default().1, allocation.size),
            Kind::Pooled if allocation.parent != 0 => {
                add(&mut self.mem_pools.entry(allocation.parent).or_default().1, allocation.size)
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
    /// That of a device with nothing on it.
    no_usage: Usage,
}

impl Ledger {
    #[inline]
    pub fn usage(&self, device: u32) -> &Usage {
        self.usage.get(device).unwrap_or(&self.no_usage)
    }

    pub fn explained(&self, device: u32) -> u64 {
        self.usage(device).explained()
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

    pub fn memory_of(&self, segment: &Segment) -> Option<&Allocation> {
        self.backing(self.allocations.get(&segment.id)?)
    }

    /// The allocations with bytes of their own that no pool holds on a card.
    pub fn outside_pools(&self) -> impl Iterator<Item = &Allocation> {
        let memory = self.segments.values().filter_map(|segment| self.memory_of(segment));
        let in_pools: FxHashSet<u64> = memory.filter(|it| it.kind.is_on_card()).map(|it| it.id).collect();
        let own_bytes =
            self.allocations.values().filter(|it| !matches!(it.kind, Kind::Mapping | Kind::Context));
        own_bytes.filter(move |allocation| !in_pools.contains(&allocation.id))
    }

    pub fn tensors_on(&self, device: u32) -> impl Iterator<Item = &Tensor> {
        self.tensors.values().filter(move |tensor| tensor.device == device)
    }

    #[inline(always)]
    pub(super) fn add_tensor(&mut self, tensor: Tensor) {
        self.count_tensor(&tensor, 1);
        if let Some(replaced) = self.tensors.insert(tensor.serial, tensor) {
            self.count_tensor(&replaced, -1);
        }
    }

    #[inline(always)]
    pub(super) fn free_tensor(&mut self, serial: u64) -> Option<Tensor> {
        let tensor = self.tensors.remove(&serial)?;
        self.count_tensor(&tensor, -1);
        Some(tensor)
    }

    pub(super) fn add_allocation(&mut self, allocation: Allocation) {
        self.free_allocation(allocation.id);
        self.count(&allocation, 1);
        self.allocations.insert(allocation.id, allocation);
    }

    pub(super) fn free_allocation(&mut self, id: u64) -> Option<(Allocation, Option<Segment>)> {
        let segment = self.segments.remove(&id);
        if let Some(segment) = &segment {
            self.count_segment(segment, -1);
        }
        let allocation = self.allocations.remove(&id)?;
        self.count(&allocation, -1);
        Some((allocation, segment))
    }

    /// `None` if its memory is not live, or is a segment already.
    pub(super) fn add_segment(&mut self, segment: Segment) -> Option<Segment> {
        if !self.allocations.contains_key(&segment.id) || self.segments.contains_key(&segment.id) {
            return None;
        }
        self.segments.insert(segment.id, segment);
        self.count_segment(&segment, 1);
        Some(segment)
    }

    pub(super) fn set_reserve(&mut self, reserve: MemPoolReserve) {
        self.usage.entry(reserve.device).mem_pools.entry(reserve.handle).or_default().0 = reserve.bytes;
    }

    #[inline(always)]
    fn count_tensor(&mut self, tensor: &Tensor, sign: i64) {
        let usage = self.usage.entry(tensor.device);
        for sum in [&mut usage.tensors, &mut usage.pools[usize::from(tensor.pool.id)].tensors] {
            *sum = sum.wrapping_add_signed(sign * tensor.size as i64);
        }
    }

    fn count(&mut self, allocation: &Allocation, sign: i64) {
        if let Some(device) = allocation.device
            && allocation.kind.is_on_card()
        {
            self.usage.entry(device).count(allocation, sign);
        }
    }

    fn count_segment(&mut self, segment: &Segment, sign: i64) {
        let on_card = self.memory_of(segment).filter(|memory| memory.kind.is_on_card());
        let Some(device) = on_card.and_then(|memory| memory.device) else { return };
        let bytes = sign * self.allocations[&segment.id].size as i64;
        let usage = self.usage.entry(device);
        for sum in [&mut usage.segments, &mut usage.pools[usize::from(segment.pool.id)].segments] {
            *sum = sum.saturating_add_signed(bytes);
        }
    }
}
