//! Reads from a ledger how the cache stood where the events resume after a gap.

use std::collections::BTreeMap;

use super::op::{InitialCache, Op};
use crate::allocator::{BlockLayout, BlockPool, BlockState, SegmentLayout};
use crate::model::{Cache, CacheSegment, Ledger};

impl InitialCache {
    /// `slot_of` takes a tensor's serial.
    pub fn of(
        ledger: &Ledger,
        device: u32,
        requests: Vec<Op>,
        slot_of: impl Fn(u64) -> Option<u32>,
        mut pool_of: impl FnMut(&CacheSegment) -> BlockPool,
    ) -> Self {
        let cache = Cache::rebuild(ledger, device);
        let stretches = || cache.on_card().filter(|stretch| !stretch.is_opaque);
        // The ids of allocations count up, and so give the ages of segments.
        let ids: BTreeMap<u64, u64> = ledger.segments.values().map(|it| (it.address, it.claim.id)).collect();

        let mut segments = Vec::<SegmentLayout>::new();
        let mut end = 0;
        for stretch in stretches() {
            let address = stretch.expandable_range.unwrap_or(stretch.address);
            if segments.last().is_none_or(|last| last.address != address) {
                segments.push(SegmentLayout { address, pool: pool_of(stretch), blocks: Vec::new() });
                end = address;
            }
            let Some(SegmentLayout { blocks, .. }) = segments.last_mut() else { continue };
            let mut extend_to = |address: u64, state, slot| {
                if address > end {
                    blocks.push(BlockLayout { size: (address - end).min(1 << 48), state, slot });
                    end = address;
                }
            };
            extend_to(stretch.address, BlockState::Unmapped, 0);
            for tensor in &stretch.tensors {
                let Some(slot) = slot_of(tensor.serial) else { continue };
                extend_to(tensor.address, BlockState::Free, 0);
                extend_to(tensor.address.saturating_add(tensor.size), BlockState::Live, slot);
            }
            extend_to(stretch.address.saturating_add(stretch.size), BlockState::Free, 0);
        }
        segments.retain(|segment| !segment.blocks.is_empty());
        segments.sort_by_key(|segment| ids.range(segment.address..).next().map(|(_, &id)| id));
        Self {
            segments,
            reserved: stretches().map(|stretch| stretch.size).sum(),
            is_expandable: stretches().any(|stretch| stretch.expandable_range.is_some()),
            requests,
        }
    }
}
