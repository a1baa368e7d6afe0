//! Tensors, segments and driver allocations in one shape.

use vramwhy_format::Kind;

use crate::model::{Ledger, Segment};
use crate::trace::{Allocation, Origin, Tensor};

/// Each level lies within the next, so their bytes must not be added together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Tensor,
    /// Memory that a pool has taken: an allocation, or a page of an expandable segment.
    Segment,
    Driver,
}

pub struct Block {
    pub level: Level,
    /// A tensor's serial, or the id of a driver allocation. A segment has that of its memory.
    pub id: u64,
    pub device: Option<u32>,
    pub address: u64,
    pub size: u64,
    pub requested: Option<u64>,
    /// `Unknown` for a tensor, and `Mapping` for a page of an expandable segment.
    pub kind: Kind,
    /// False for managed, host and borrowed memory.
    pub is_on_card: bool,
    pub stream: Option<u64>,
    pub origin: Origin,
    pub born: u64,
}

impl Block {
    /// A tensor has the stream of the segment that it lies in.
    pub fn of_tensor(tensor: &Tensor, ledger: &Ledger) -> Self {
        Self {
            level: Level::Tensor,
            id: tensor.serial,
            device: Some(tensor.device),
            address: tensor.address,
            size: tensor.size,
            requested: tensor.requested.map(u64::from),
            kind: Kind::Unknown,
            is_on_card: true,
            stream: ledger.segment_at(tensor.address).and_then(|segment| segment.claim.stream),
            origin: tensor.origin(),
            born: tensor.born,
        }
    }

    /// `None` for what has no bytes of its own.
    pub fn of_driver(allocation: &Allocation) -> Option<Self> {
        allocation.has_own_bytes().then(|| Self::of_allocation(allocation))
    }

    /// `allocation` is the one that the segment claimed.
    pub fn of_segment(segment: &Segment, allocation: &Allocation) -> Self {
        Self {
            level: Level::Segment,
            id: segment.memory,
            device: segment.card.or(allocation.device),
            is_on_card: segment.card.is_some(),
            stream: segment.claim.stream,
            ..Self::of_allocation(allocation)
        }
    }

    fn of_allocation(allocation: &Allocation) -> Self {
        Self {
            level: Level::Driver,
            id: allocation.id,
            device: allocation.device,
            address: allocation.address,
            size: allocation.size,
            requested: None,
            kind: allocation.kind,
            is_on_card: allocation.card().is_some(),
            stream: None,
            origin: allocation.origin.clone(),
            born: allocation.born,
        }
    }

    pub fn card(&self) -> Option<u32> {
        if self.is_on_card { self.device } else { None }
    }
}
