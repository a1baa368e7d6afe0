//! Tensors, segments and driver allocations in one shape.

use std::collections::BTreeMap;

use vramwhy_format::Kind;

use crate::model::Ledger;
use crate::trace::{Allocation, Origin, Segment, Tensor};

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

/// The size and stream of each segment, by its address. A tensor has the stream of the one it lies in.
#[derive(Default)]
pub struct Homes(BTreeMap<u64, (u64, Option<u64>)>);

impl Homes {
    pub fn add(&mut self, segment: &Block) {
        self.0.insert(segment.address, (segment.size, segment.stream));
    }

    pub fn remove(&mut self, segment: &Block) {
        self.0.remove(&segment.address);
    }

    pub fn tensor(&self, tensor: &Tensor) -> Block {
        let below = self.0.range(..=tensor.address).next_back();
        let home = below.filter(|&(start, &(size, _))| tensor.address - start < size);
        Block {
            level: Level::Tensor,
            id: tensor.serial,
            device: Some(tensor.device),
            address: tensor.address,
            size: tensor.size,
            requested: tensor.requested,
            kind: Kind::Unknown,
            is_on_card: true,
            stream: home.and_then(|(_, &(_, stream))| stream),
            origin: tensor.origin(),
            born: tensor.born,
        }
    }
}

fn entry(allocation: &Allocation, memory: &Allocation, level: Level) -> Block {
    Block {
        level,
        id: memory.id,
        device: memory.device,
        address: allocation.address,
        size: allocation.size,
        requested: None,
        kind: allocation.kind,
        is_on_card: memory.kind.is_on_card() && memory.device.is_some(),
        stream: None,
        origin: allocation.origin.clone(),
        born: allocation.born,
    }
}

/// `None` for what has no bytes of its own.
pub fn driver(allocation: &Allocation) -> Option<Block> {
    match allocation.kind {
        Kind::Mapping | Kind::Context => None,
        _ => Some(entry(allocation, allocation, Level::Driver)),
    }
}

/// `allocation` is the one that `segment` names, and need no longer be in `ledger`.
pub fn segment(segment: &Segment, allocation: &Allocation, ledger: &Ledger) -> Block {
    let memory = ledger.backing(allocation).unwrap_or(allocation);
    Block { stream: segment.stream, ..entry(allocation, memory, Level::Segment) }
}
