//! Graph allocations. A node has its address from the start, and memory only once it is launched.
//! What a launch both allocates and frees is in no ledger entry, only in the measured reserve.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use vramwhy_format::Kind;

use super::call::Call;
use super::handler::{Failures, Family, Handler};
use super::location;
use crate::cuda::abi;
use crate::cuda::query::{self, MemoryNode};
use crate::ledger::{GraphMemory, Location, MemoryPool, Namespace, Undo};
use crate::{measure, recorder};

/// Remembers an allocation node, with the stack that made it.
pub fn declare(call: &Call<'_>, location: Option<Location>, address: u64, size: u64) {
    let (kind, device) = match location {
        Some(location) => location.describe(Kind::Graph),
        None => (Kind::Graph, query::current_device()),
    };
    call.record(|recorder, entry| {
        let objects = &mut recorder.objects;
        objects.graph_nodes.insert(address, entry.of(kind, device, size).at(Namespace::Pointer, address));
        if let Some(device) = device {
            objects
                .memory_pool_reserves
                .entry(MemoryPool { device, handle: MemoryPool::GRAPHS })
                .or_default();
        }
    });
}

/// # Safety
/// The call must have succeeded, and its argument `index` must have a `CUDA_MEM_ALLOC_NODE_PARAMS` at
/// `offset`.
unsafe fn declare_from(call: &Call<'_>, index: usize, offset: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let location = location::in_pool_properties(call, index, offset + abi::ALLOC_NODE_PROPERTIES_OFFSET);
        let address = call.field(index, offset + abi::ALLOC_NODE_ADDRESS_OFFSET);
        let size = call.field(index, offset + abi::ALLOC_NODE_SIZE_OFFSET);
        declare(call, location, address, size);
    }
}

/// # Safety
/// The call must have succeeded, and its argument `INDEX` must point to a `CUgraphNodeParams`.
unsafe fn add_any_node<const INDEX: usize>(call: &Call<'_>) {
    // SAFETY: the caller's promise, and the type says which member of the union is in use.
    unsafe {
        if call.field::<u32>(INDEX, abi::NODE_TYPE_OFFSET) == abi::NODE_ALLOC {
            declare_from(call, INDEX, abi::NODE_ALLOC_OFFSET);
        }
    }
}

pub const ADD_ALLOC_NODE: Handler = Handler::after(Family::Allocate, |call| {
    // SAFETY: the arguments are `(&node, graph, dependencies, count, &parameters)`.
    unsafe { declare_from(call, 4, 0) }
});
pub const ADD_NODE: Handler = Handler::informational(add_any_node::<4>).with_failures(Failures::OutOfMemory);
pub const ADD_NODE_WITH_EDGES: Handler =
    Handler::informational(add_any_node::<5>).with_failures(Failures::OutOfMemory);

/// Notes what a launch of `executable`, which was made from `graph`, will allocate and free.
///
/// # Safety
/// `graph` must be a valid graph.
unsafe fn read_graph(executable: u64, graph: usize) {
    if recorder::if_recording(|recorder| recorder.objects.graph_nodes.is_empty()) != Some(false) {
        return;
    }
    let mut nodes = Vec::new();
    // SAFETY: the caller's promise.
    unsafe { query::memory_nodes(graph, &mut nodes) };
    // Nodes whose lifetimes do not overlap may share an address, so allocations are counted against frees.
    let mut balances = BTreeMap::<u64, i64>::new();
    for node in &nodes {
        match *node {
            MemoryNode::Allocates(address) => *balances.entry(address).or_default() += 1,
            MemoryNode::Frees(address) => *balances.entry(address).or_default() -= 1,
        }
    }
    let mut memory = GraphMemory::default();
    for (address, balance) in balances {
        match balance.cmp(&0) {
            Ordering::Greater => memory.allocates.push(address),
            Ordering::Less => memory.frees.push(address),
            Ordering::Equal => {}
        }
    }
    recorder::if_recording(|recorder| {
        if nodes.is_empty() {
            recorder.objects.graphs.remove(&executable);
        } else {
            recorder.objects.graphs.insert(executable, memory);
        }
    });
}

const fn resizing(on_success: unsafe fn(&Call<'_>)) -> Handler {
    Handler::after(Family::Resize, on_success).with_failures(Failures::OutOfMemory)
}

// SAFETY: the arguments are `(&executable, graph, ...)`.
pub const INSTANTIATE: Handler = resizing(|call| unsafe { read_graph(call.output(0), call.argument(1)) });

// SAFETY: the arguments are `(executable, graph, ...)`.
pub const UPDATE: Handler = resizing(|call| unsafe { read_graph(call.number(0), call.argument(1)) });

pub const DESTROY: Handler = Handler::informational(|call| {
    recorder::if_recording(|recorder| recorder.objects.graphs.remove(&call.number(0)));
});

pub const UPLOAD: Handler = resizing(|_| measure::read_memory_pools());

/// Launches are frequent and most have no memory nodes, so they do not prompt a reading.
pub const LAUNCH: Handler = Handler::informational(|call| {
    // A capturing stream runs nothing.
    // SAFETY: the driver has accepted the stream.
    if unsafe { query::is_in_capture(call.stream(1)) } {
        return;
    }
    let launched = recorder::if_recording(|recorder| {
        let memory = recorder.objects.graphs.get(&call.number(0))?.clone();
        for address in memory.frees {
            if let Some(id) = recorder.driver.find(Namespace::Pointer, address) {
                recorder.release(id, &mut Undo::default());
            }
        }
        // Adding at a live address ends the old entry, which is what auto-free on launch does.
        for address in memory.allocates {
            if let Some(node) = recorder.objects.graph_nodes.get(&address).cloned() {
                recorder.add(node);
            }
        }
        Some(())
    });
    if launched.flatten().is_some() {
        measure::read_memory_pools();
    }
})
.with_failures(Failures::OutOfMemory);
