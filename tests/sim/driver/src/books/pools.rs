//! Stream-ordered memory pools, which keep what is freed until they are trimmed.

use std::collections::BTreeMap;

use simgpu_common::MIB;
use simgpu_common::abi::{Address, Device, Handle, ensure};
use simgpu_common::status::*;

use super::allocations::{Allocation, Kind};
use super::{Books, Place, round_up};

const GROWTH_STEP: usize = 32 * MIB;

/// Memory that is charged in steps and handed out by the byte. It never fragments.
#[derive(Clone, Copy, Default)]
pub struct Reserve {
    pub reserved: usize,
    pub reserved_high: usize,
    pub used: usize,
    pub used_high: usize,
}

impl Reserve {
    pub fn add_used(&mut self, bytes: usize) {
        self.used += bytes;
        self.used_high = self.used_high.max(self.used);
    }

    /// The size to which it must grow to hand out `bytes` more.
    pub fn size_for(&self, bytes: usize) -> Result<usize> {
        Ok(round_up(self.used.saturating_add(bytes), GROWTH_STEP)?.max(self.reserved))
    }

    pub fn grow_to(&mut self, size: usize) {
        self.reserved = size;
        self.reserved_high = self.reserved_high.max(size);
    }

    /// Gives up idle steps while at least `keep` bytes remain. Returns the bytes given up.
    pub fn trim(&mut self, keep: usize) -> usize {
        let before = self.reserved;
        self.reserved = keep.max(self.used).min(before).next_multiple_of(GROWTH_STEP);
        before - self.reserved
    }
}

pub struct Pool {
    pub place: Place,
    pub reserve: Reserve,
    pub release_threshold: usize,
    /// Zero for no limit.
    pub max_bytes: usize,
    pub destroyed: bool,
}

#[derive(Default)]
pub struct Pools {
    pub all: BTreeMap<Handle, Pool>,
    defaults: BTreeMap<Place, Handle>,
    pub chosen: BTreeMap<Place, Handle>,
}

impl Books {
    pub fn pool(&mut self, handle: Handle) -> Result<&mut Pool> {
        self.pools.all.get_mut(&handle).filter(|pool| !pool.destroyed).ok_or(INVALID_VALUE)
    }

    pub fn create_pool(&mut self, place: Place, max_bytes: usize) -> Handle {
        let handle = self.new_handle();
        let pool =
            Pool { place, reserve: Reserve::default(), release_threshold: 0, max_bytes, destroyed: false };
        self.pools.all.insert(handle, pool);
        handle
    }

    pub fn default_pool(&mut self, place: Place) -> Handle {
        self.pools.defaults.get(&place).copied().unwrap_or_else(|| {
            let handle = self.create_pool(place, 0);
            self.pools.defaults.insert(place, handle);
            handle
        })
    }

    pub fn current_pool(&mut self, place: Place) -> Handle {
        self.pools.chosen.get(&place).copied().unwrap_or_else(|| self.default_pool(place))
    }

    pub fn choose_pool(&mut self, place: Place, handle: Handle) -> Result {
        ensure(self.pool(handle)?.place == place)?;
        self.pools.chosen.insert(place, handle);
        Ok(())
    }

    /// The memory goes when the last allocation does.
    pub fn destroy_pool(&mut self, handle: Handle) -> Result {
        ensure(!self.pools.defaults.values().any(|&default| default == handle))?;
        self.pool(handle)?.destroyed = true;
        self.pools.chosen.retain(|_, chosen| *chosen != handle);
        self.drop_pool_if_finished(handle);
        Ok(())
    }

    fn drop_pool_if_finished(&mut self, handle: Handle) {
        if self.pools.all.get(&handle).is_some_and(|pool| pool.destroyed && pool.reserve.used == 0)
            && let Some(pool) = self.pools.all.remove(&handle)
        {
            self.refund(pool.place, pool.reserve.reserved);
        }
    }

    pub fn allocate_from_pool(
        &mut self,
        handle: Handle,
        bytes: usize,
        stream_device: Device,
    ) -> Result<Address> {
        let &mut Pool { place, reserve, max_bytes, .. } = self.pool(handle)?;
        let size = reserve.size_for(bytes)?;
        if max_bytes != 0 && size > round_up(max_bytes, GROWTH_STEP)? {
            return Err(OUT_OF_MEMORY);
        }
        self.charge(place, size - reserve.reserved)?;
        self.pool(handle)?.reserve.grow_to(size);
        let address = self.space.take(bytes)?;
        self.pool(handle)?.reserve.add_used(bytes);
        let device = if let Place::Device(device) = place { device } else { stream_device };
        self.allocations
            .insert(address, Allocation { bytes, kind: Kind::Pool(handle), device, context: None });
        Ok(address)
    }

    pub(super) fn return_to_pool(&mut self, handle: Handle, address: Address, bytes: usize) {
        self.space.give(address, bytes);
        if let Some(pool) = self.pools.all.get_mut(&handle) {
            pool.reserve.used -= bytes;
        }
        self.drop_pool_if_finished(handle);
    }

    pub fn trim_pool(&mut self, handle: Handle, keep: usize) -> Result {
        let pool = self.pool(handle)?;
        let (place, released) = (pool.place, pool.reserve.trim(keep));
        self.refund(place, released);
        Ok(())
    }

    /// What any synchronisation does: each pool goes down to its release threshold.
    pub fn shrink_pools(&mut self) {
        let live = self.pools.all.values_mut().filter(|pool| !pool.destroyed);
        let trimmed = live.map(|pool| {
            let keep = pool.release_threshold - pool.release_threshold % GROWTH_STEP;
            (pool.place, pool.reserve.trim(keep))
        });
        for (place, released) in trimmed.filter(|&(_, released)| released > 0).collect::<Vec<_>>() {
            self.refund(place, released);
        }
    }
}
