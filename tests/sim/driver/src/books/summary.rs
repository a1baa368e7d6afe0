//! The books of one device in figures, for tests to compare with what a tracer saw.

use simgpu_common::abi::Device;
use simgpu_common::status::Result;

use super::allocations::Kind;
use super::vmm::Origin;
use super::{Books, Place};

/// Bytes, for this process alone. From `plain` to `borrowed` they are live, and as asked for.
#[repr(C)]
#[derive(Default)]
pub struct Summary {
    /// From cuMemAlloc and cuMemAllocPitch.
    plain: usize,
    pool: usize,
    /// From cuMemCreate.
    vmm: usize,
    array: usize,
    graph: usize,
    managed: usize,
    /// Allocated, registered, host pools and host cuMemCreate. The same for every device.
    pinned: usize,
    /// Opened or imported from elsewhere.
    borrowed: usize,
    pool_reserved: usize,
    graph_reserved: usize,
    context: usize,
    /// Modules, kernels and graph executables.
    code: usize,
    /// All that the card has lost to this process, rounding included.
    charged: usize,
}

impl Books {
    pub fn summary(&mut self, device: Device) -> Result<Summary> {
        let card = self.card(device)?;
        let here = Place::Device(device);
        let mut sum = Summary {
            charged: self.account.as_ref().map_or(0, |account| account.charged(card)),
            graph_reserved: self.graphs.cache(device).reserved,
            ..Summary::default()
        };
        for allocation in self.allocations.values() {
            *match allocation.kind {
                Kind::Pinned | Kind::Registered => &mut sum.pinned,
                Kind::Pool(pool) if self.pools.all[&pool].place == Place::Pinned => &mut sum.pinned,
                _ if allocation.device != device => continue,
                Kind::Large | Kind::Small => &mut sum.plain,
                Kind::Pool(pool) if self.pools.all[&pool].place == here => &mut sum.pool,
                Kind::Managed | Kind::Pool(_) => &mut sum.managed,
                Kind::Graph => &mut sum.graph,
                Kind::Ipc { .. } | Kind::Imported => &mut sum.borrowed,
            } += allocation.bytes;
        }
        for memory in self.vmm.memories.values() {
            *match memory.origin {
                Origin::Created(Place::Pinned) => &mut sum.pinned,
                Origin::Created(place) if place == here => &mut sum.vmm,
                // An import does not say which device it is on.
                Origin::Imported => &mut sum.borrowed,
                _ => continue,
            } += memory.bytes;
        }
        for array in self.arrays.values().filter(|array| array.owner.device == device) {
            sum.array += array.own_bytes;
        }
        for pool in self.pools.all.values().filter(|pool| pool.place == here) {
            sum.pool_reserved += pool.reserve.reserved;
        }
        for context in self.contexts.values().filter(|context| context.device == device) {
            sum.context += context.cost;
            sum.code += context.code.values().sum::<usize>();
        }
        Ok(sum)
    }
}
