//! One device at one moment, divided into parts that add up to the card.

use std::collections::BTreeMap;

use vramwhy_format::Kind;

use super::{Cache, CacheSegment, Device, Holders, Ledger, Moment};
use crate::frameworks::Role;
use crate::trace::{Origin, Tensor};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Use {
    Tensors,
    /// From the driver, and not part of a pool.
    Driver(Kind),
    /// Tensors whose memory has been unmapped under them.
    UnbackedTensors,
}

/// Live allocations with one origin.
#[derive(Debug, Clone)]
pub struct Group {
    pub what: Use,
    pub origin: Origin,
    pub role: Option<Role>,
    pub bytes: u64,
    pub count: u64,
}

pub struct Breakdown {
    pub cache: Cache,
    pub groups: Vec<Group>,
    /// Memory that is not part of the card's sum: managed, pinned, borrowed.
    pub apart: Vec<Group>,
    pub idle_cache: u64,
    /// Idle parts of the private pools of CUDA graphs.
    pub graph_pools: u64,
    pub pool_reserve: u64,
    pub rounding: u64,
    /// Contexts, loaded code and other processes. `None` if free memory was never measured.
    pub outside: Option<u64>,
    /// The parts of `outside` that NVML has measured.
    pub context: u64,
    pub other_processes: u64,
    /// What is left of the card. With no `outside`, that is in here too.
    pub remainder: Option<u64>,
}

#[derive(Default)]
struct Grouping(BTreeMap<(Use, Origin, Option<Role>), (u64, u64)>);

impl Grouping {
    fn add(&mut self, what: Use, origin: Origin, role: Option<Role>, size: u64) {
        let (bytes, count) = self.0.entry((what, origin, role)).or_default();
        *bytes += size;
        *count += 1;
    }

    fn add_tensors(&mut self, what: Use, tensors: &[Tensor], holders: Option<&Holders>) {
        for tensor in tensors {
            self.add(what, tensor.origin(), holders.and_then(|it| it.role(tensor.serial)), tensor.size);
        }
    }

    fn finish(self) -> Vec<Group> {
        let group = |((what, origin, role), (bytes, count))| Group { what, origin, role, bytes, count };
        self.0.into_iter().map(group).collect()
    }
}

impl Breakdown {
    pub fn of(
        ledger: &Ledger,
        ordinal: u32,
        device: &Device,
        moment: &Moment,
        holders: Option<&Holders>,
    ) -> Self {
        let cache = Cache::rebuild(ledger, ordinal);
        let (mut groups, mut apart) = (Grouping::default(), Grouping::default());
        cache.on_card().for_each(|segment| groups.add_tensors(Use::Tensors, &segment.tensors, holders));
        match device.segments_peak {
            0 => groups.add_tensors(Use::Tensors, &cache.outside_segments, holders),
            _ => apart.add_tensors(Use::UnbackedTensors, &cache.outside_segments, holders),
        }

        for allocation in ledger.outside_pools().filter(|it| it.may_be_on(ordinal)) {
            let grouping = if allocation.card().is_some() { &mut groups } else { &mut apart };
            grouping.add(Use::Driver(allocation.kind), allocation.origin.clone(), None, allocation.size);
        }

        let groups = groups.finish();
        let usage = ledger.usage(ordinal);
        let graph_pools = cache.on_card().filter(|it| it.captured).map(CacheSegment::idle).sum();
        let idle = cache.idle();
        let rounding = usage.rounding();
        let certain = groups.iter().map(|group| group.bytes).sum::<u64>() + idle + rounding;
        // Memory pools cannot be asked during a capture, and may have shrunk since they last were.
        let room = device.total().map_or(u64::MAX, |total| total.saturating_sub(certain));
        let pool_reserve = usage.pool_reserve().min(room);
        let ours = certain + pool_reserve;
        let not_ours = device.total().and_then(|total| total.checked_sub(ours));
        // A neighbour may have left since the last reading. It cannot hold more than we leave it.
        let outside = moment.reading.zip(not_ours).map(|(reading, not_ours)| {
            reading.outside.saturating_sub(ours.saturating_sub(usage.explained())).min(not_ours)
        });
        let context = device.nvml.context_cost(moment.time).unwrap_or(0).min(outside.unwrap_or(0));
        let others = device.nvml.others(moment.time).unwrap_or_default();
        let others = others.iter().filter_map(|gpu_process| gpu_process.bytes).fold(0, u64::saturating_add);
        Self {
            context,
            // A sample that does not fit the process's own reading was of another moment.
            other_processes: if others <= outside.unwrap_or(0) - context { others } else { 0 },
            cache,
            groups,
            apart: apart.finish(),
            idle_cache: idle - graph_pools,
            graph_pools,
            pool_reserve,
            rounding,
            outside,
            remainder: not_ours.map(|not_ours| not_ours - outside.unwrap_or(0)),
        }
    }
}
