//! The driver's objects that hold no memory themselves, but decide what a later call means.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use vramwhy_format::{Kind, MemPoolReserve};

use super::entry::NewEntry;
use super::journal::Journal;
use crate::stacks::StackId;

/// Where a memory pool or a virtual-memory handle keeps its memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    Device(u32),
    Host,
    Managed,
}

impl Location {
    /// The kind and the device of memory from here, given its kind when it is on a device.
    pub fn describe(self, on_device: Kind) -> (Kind, Option<u32>) {
        match self {
            Self::Device(device) => (on_device, Some(device)),
            Self::Host => (Kind::Pinned, None),
            Self::Managed => (Kind::Managed, None),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemoryPool {
    pub device: u32,
    pub handle: u64,
}

impl MemoryPool {
    /// The handle that stands for the memory which a device keeps for graphs.
    pub const GRAPHS: u64 = 0;
}

/// Numbers that tell one part of a sparse array, or of a multicast object, from its other parts.
pub type Region = [u32; 9];

/// What one launch of a graph does to the allocations that outlive it, by address.
#[derive(Default, Clone)]
pub struct GraphMemory {
    pub allocates: Vec<u64>,
    pub frees: Vec<u64>,
}

/// What was removed ahead of a call that ends it, and comes back if the driver refuses.
pub enum RemovedObject {
    Handle { value: u64, entry: u64 },
    AddressRange { start: u64, size: u64 },
    MemoryPool { handle: u64, location: Option<Location>, reserve: Option<(MemoryPool, u64)> },
}

#[derive(Default)]
pub struct DriverObjects {
    pub context_devices: BTreeMap<u64, u32>,

    /// The entries that each handle value refers to, once for each reference. The driver reuses a
    /// value while the memory that it named is still mapped, so the latest comes last.
    pub handles: BTreeMap<u64, Vec<u64>>,
    /// The size of each reserved address range, by its start.
    pub address_ranges: BTreeMap<u64, u64>,
    /// The entry that backs each region of a sparse array or a multicast object, by that one's entry.
    pub backing: BTreeMap<(u64, Region), u64>,

    pub memory_pool_locations: BTreeMap<u64, Location>,
    /// The bytes last seen reserved by each memory pool in use.
    pub memory_pool_reserves: BTreeMap<MemoryPool, u64>,

    /// The streams on which a capture was begun, each with its thread if it is a per-thread stream,
    /// and the entry of the context that was current.
    pub captures: BTreeMap<(usize, usize), u64>,
    /// Allocation nodes by their address. They have memory only once their graph is launched.
    pub graph_nodes: BTreeMap<u64, NewEntry>,
    pub graphs: BTreeMap<u64, GraphMemory>,

    /// The errors of kernels that have been recorded.
    pub kernel_errors: BTreeSet<u32>,

    pub device_sizes: BTreeMap<u32, u64>,
    /// When each device may next be asked for its free memory.
    pub next_reading: BTreeMap<u32, Instant>,
}

impl DriverObjects {
    pub fn remove_memory_pool(&mut self, handle: u64, journal: &mut Journal) -> RemovedObject {
        let is_named = |pool: &MemoryPool| pool.handle == handle && handle != MemoryPool::GRAPHS;
        let reserve = self.memory_pool_reserves.extract_if(.., |pool, _| is_named(pool)).next();
        if let Some((pool, _)) = reserve {
            journal.event(MemPoolReserve { device: pool.device, handle, bytes: 0 });
        }
        RemovedObject::MemoryPool { handle, location: self.memory_pool_locations.remove(&handle), reserve }
    }

    pub fn restore(&mut self, removed_object: RemovedObject, journal: &mut Journal) {
        match removed_object {
            RemovedObject::Handle { value, entry } => self.handles.entry(value).or_default().push(entry),
            RemovedObject::AddressRange { start, size } => {
                self.address_ranges.insert(start, size);
            }
            RemovedObject::MemoryPool { handle, location, reserve } => {
                if let Some(location) = location {
                    self.memory_pool_locations.insert(handle, location);
                }
                if let Some((pool, bytes)) = reserve {
                    self.memory_pool_reserves.insert(pool, bytes);
                    journal.event(MemPoolReserve { device: pool.device, handle, bytes });
                }
            }
        }
    }

    pub fn write_ledger(&self, journal: &mut Journal) {
        for (&MemoryPool { device, handle }, &bytes) in &self.memory_pool_reserves {
            journal.put(MemPoolReserve { device, handle, bytes });
        }
    }

    pub fn for_each_stack(&mut self, update: &mut dyn FnMut(&mut StackId)) {
        for node in self.graph_nodes.values_mut() {
            update(&mut node.allocation.python);
            update(&mut node.allocation.native);
        }
    }
}
