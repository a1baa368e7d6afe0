//! Graphs, and the memory that their nodes allocate. Nodes run in the order in which they were added.

use std::collections::BTreeMap;

use simgpu_common::abi::{Address, Device, Handle, ensure};
use simgpu_common::settings::SETTINGS;
use simgpu_common::status::*;

use super::allocations::{Allocation, Kind};
use super::pools::Reserve;
use super::{Books, Place};

const AUTO_FREE_ON_LAUNCH: u64 = 1;

#[derive(Clone, Copy)]
pub struct GraphAllocation {
    pub address: Address,
    pub bytes: usize,
    pub device: Device,
}

#[derive(Clone, Copy)]
pub enum Node {
    Allocate(GraphAllocation),
    Free(GraphAllocation),
    /// A node that touches no memory, by its type number.
    Other(u32),
}

impl Node {
    pub const KERNEL: Node = Node::Other(0);
    pub const COPY: Node = Node::Other(1);
    pub const FILL: Node = Node::Other(2);
    pub const HOST_CALL: Node = Node::Other(3);
    pub const CHILD_GRAPH: Node = Node::Other(4);
    pub const EMPTY: Node = Node::Other(5);
    pub const ALLOCATE_TYPE: u32 = 10;
    pub const FREE_TYPE: u32 = 11;

    pub fn type_number(self) -> u32 {
        match self {
            Node::Allocate(_) => Node::ALLOCATE_TYPE,
            Node::Free(_) => Node::FREE_TYPE,
            Node::Other(number) => number,
        }
    }
}

#[derive(Clone)]
struct Executable {
    memory_nodes: Vec<Node>,
    auto_free: bool,
}

#[derive(Default)]
pub struct Graphs {
    graphs: BTreeMap<Handle, Vec<Handle>>,
    nodes: BTreeMap<Handle, Node>,
    executables: BTreeMap<Handle, Executable>,
    /// Every address that a node was given. They are not reused: executables outlive their graphs.
    addresses: BTreeMap<Address, GraphAllocation>,
    caches: BTreeMap<Device, Reserve>,
}

impl Graphs {
    pub fn cache(&mut self, device: Device) -> &mut Reserve {
        self.caches.entry(device).or_default()
    }

    pub fn node(&self, handle: Handle) -> Result<Node> {
        self.nodes.get(&handle).copied().ok_or(INVALID_VALUE)
    }

    pub fn free_node(&self, address: Address) -> Result<Node> {
        self.addresses.get(&address).copied().map(Node::Free).ok_or(INVALID_VALUE)
    }

    pub fn destroy_executable(&mut self, handle: Handle) -> Result {
        ensure(self.executables.remove(&handle).is_some())
    }
}

impl Books {
    pub fn create_graph(&mut self) -> Handle {
        let handle = self.new_handle();
        self.graphs.graphs.insert(handle, Vec::new());
        handle
    }

    pub fn graph_nodes(&mut self, graph: Handle) -> Result<&mut Vec<Handle>> {
        self.graphs.graphs.get_mut(&graph).ok_or(INVALID_VALUE)
    }

    /// What its launches allocated and did not free stays allocated.
    pub fn destroy_graph(&mut self, graph: Handle) -> Result {
        for node in self.graphs.graphs.remove(&graph).ok_or(INVALID_VALUE)? {
            self.graphs.nodes.remove(&node);
        }
        Ok(())
    }

    pub fn add_node(&mut self, graph: Handle, node: Node) -> Result<Handle> {
        let handle = self.new_handle();
        self.graph_nodes(graph)?.push(handle);
        self.graphs.nodes.insert(handle, node);
        Ok(handle)
    }

    /// Returns the node and its address. Nothing is charged yet.
    pub fn add_allocation_node(
        &mut self,
        graph: Handle,
        bytes: usize,
        place: Place,
    ) -> Result<(Handle, Address)> {
        let Place::Device(device) = place else { return Err(NOT_SUPPORTED) };
        self.graph_nodes(graph)?;
        ensure(bytes > 0)?;
        let allocation = GraphAllocation { address: self.space.take(bytes)?, bytes, device };
        self.graphs.addresses.insert(allocation.address, allocation);
        Ok((self.add_node(graph, Node::Allocate(allocation))?, allocation.address))
    }

    pub fn instantiate(&mut self, graph: Handle, flags: u64) -> Result<Handle> {
        let handles = self.graph_nodes(graph)?.clone();
        let nodes = handles.iter().map(|handle| self.graphs.nodes[handle]);
        let memory_nodes = nodes.filter(|node| !matches!(node, Node::Other(_))).collect();
        let handle = self.new_handle();
        self.load_code(handle, SETTINGS.module_bytes)?;
        let executable = Executable { memory_nodes, auto_free: flags & AUTO_FREE_ON_LAUNCH != 0 };
        self.graphs.executables.insert(handle, executable);
        Ok(handle)
    }

    /// Backs the most that a launch will have live at once.
    pub fn upload(&mut self, executable: Handle) -> Result {
        let mut live_and_peak = BTreeMap::<Device, (isize, isize)>::new();
        for node in &self.graphs.executables.get(&executable).ok_or(INVALID_VALUE)?.memory_nodes {
            let (allocation, sign) = match node {
                // Left by an earlier launch, so already backed.
                Node::Allocate(allocation) if self.allocations.contains_key(&allocation.address) => continue,
                Node::Allocate(allocation) => (allocation, 1),
                Node::Free(allocation) => (allocation, -1),
                Node::Other(_) => continue,
            };
            let (live, peak) = live_and_peak.entry(allocation.device).or_default();
            *live += sign * allocation.bytes as isize;
            *peak = (*peak).max(*live);
        }
        for (device, (_, peak)) in live_and_peak {
            let cache = *self.graphs.cache(device);
            let size = cache.size_for(peak as usize)?;
            self.charge(Place::Device(device), size - cache.reserved)?;
            self.graphs.cache(device).grow_to(size);
        }
        Ok(())
    }

    pub fn launch_graph(&mut self, handle: Handle) -> Result {
        let executable = self.graphs.executables.get(&handle).ok_or(INVALID_VALUE)?.clone();
        let mut allocated_here = Vec::new();
        for node in &executable.memory_nodes {
            match node {
                Node::Allocate(allocation) => {
                    ensure(executable.auto_free || !self.allocations.contains_key(&allocation.address))?;
                    allocated_here.push(allocation.address);
                }
                Node::Free(GraphAllocation { address, .. }) => {
                    ensure(allocated_here.contains(address) || self.allocations.contains_key(address))?;
                }
                Node::Other(_) => {}
            }
        }
        let live =
            allocated_here.iter().filter_map(|&address| Some((address, *self.allocations.get(&address)?)));
        let replaced: Vec<_> = live.collect();
        allocated_here.into_iter().for_each(|address| self.release(address));
        // A launch that fails frees nothing.
        self.upload(handle).inspect_err(|_| {
            for (address, allocation) in replaced {
                self.graphs.cache(allocation.device).add_used(allocation.bytes);
                self.allocations.insert(address, allocation);
            }
        })?;
        for node in executable.memory_nodes {
            match node {
                Node::Allocate(GraphAllocation { address, bytes, device }) => {
                    self.graphs.cache(device).add_used(bytes);
                    self.allocations
                        .insert(address, Allocation { bytes, kind: Kind::Graph, device, context: None });
                }
                Node::Free(allocation) => self.release(allocation.address),
                Node::Other(_) => {}
            }
        }
        Ok(())
    }

    pub fn trim_graph_memory(&mut self, device: Device) -> Result {
        self.card(device)?;
        let released = self.graphs.cache(device).trim(0);
        self.refund(Place::Device(device), released);
        Ok(())
    }
}
