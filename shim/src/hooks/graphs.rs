//! Graph allocations. A node has its address from the start, and memory only once it is launched.
//! What a launch both allocates and frees is in no ledger entry, only in the measured reserve.

use std::collections::BTreeMap;

use vramwhy_format::Kind;

use super::handler::{Failures, Family, Handler};
use super::{Call, capture, memory_pools};
use crate::cuda::query::{self, MemoryNode};
use crate::ledger::{GraphMemory, Location, Namespace, Undo};
use crate::measure;
use crate::recorder;

/// Remembers an allocation node, with the stack that made it.
pub fn declare(call: &Call<'_>, location: Option<Location>, address: u64, size: u64) {
    let (kind, device) =
        location.map_or((Kind::Graph, query::current_device()), |location| location.describe(Kind::Graph));
    call.record(|recorder, entry| {
        recorder
            .objects
            .graph_nodes
            .insert(address, entry.of(kind, device, size).at(Namespace::Pointer, address));
        if let Some(device) = device {
            recorder.objects.memory_pool_reserves.entry((device, 0)).or_default();
        }
    });
}

/// Reads the `CUDA_MEM_ALLOC_NODE_PARAMS` at `offset` in the struct that argument `index` points to.
fn declare_from(call: &Call<'_>, index: usize, offset: usize) {
    let [size, address] = call.field(index, offset + 104);
    declare(call, memory_pools::location_in_properties(call, index, offset), address, size);
}

fn add_any_node<const PARAMETERS: usize>(call: &Call<'_>) {
    const ALLOCATION_NODE: u32 = 10;
    if call.field::<u32>(PARAMETERS, 0) == ALLOCATION_NODE {
        declare_from(call, PARAMETERS, 16);
    }
}

pub const ADD_ALLOC_NODE: Handler = Handler::after(Family::Allocate, |call| declare_from(call, 4, 0));
pub const ADD_NODE: Handler = Handler::informational(add_any_node::<4>).with_failures(Failures::OutOfMemory);
pub const ADD_NODE_WITH_EDGES: Handler =
    Handler::informational(add_any_node::<5>).with_failures(Failures::OutOfMemory);

fn learn(executable: u64, graph: usize) {
    if recorder::if_recording(|recorder| recorder.objects.graph_nodes.is_empty()) != Some(false) {
        return;
    }
    let mut nodes = Vec::new();
    query::memory_nodes(graph, &mut nodes);
    // Nodes whose lifetimes do not overlap may share an address, so only the balance tells.
    let mut balances = BTreeMap::<u64, i64>::new();
    for node in &nodes {
        match *node {
            MemoryNode::Allocates(address) => *balances.entry(address).or_default() += 1,
            MemoryNode::Frees(address) => *balances.entry(address).or_default() -= 1,
        }
    }
    let with_sign =
        |sign| balances.iter().filter(|(_, balance)| balance.signum() == sign).map(|(&at, _)| at).collect();
    let memory = GraphMemory { allocates: with_sign(1), frees: with_sign(-1) };
    recorder::if_recording(|recorder| match nodes.is_empty() {
        true => recorder.objects.graphs.remove(&executable),
        false => recorder.objects.graphs.insert(executable, memory),
    });
}

const fn resizing(on_success: fn(&Call<'_>)) -> Handler {
    Handler::after(Family::Resize, on_success).with_failures(Failures::OutOfMemory)
}

/// `(&executable, graph, ...)`.
pub const INSTANTIATE: Handler = resizing(|call| learn(call.output(0), call.argument(1)));

/// `(executable, graph, ...)`.
pub const UPDATE: Handler = resizing(|call| learn(call.number(0), call.argument(1)));

pub const DESTROY: Handler = Handler::informational(|call| {
    drop(recorder::if_recording(|recorder| recorder.objects.graphs.remove(&call.number(0))))
});

pub const UPLOAD: Handler = resizing(|_| measure::read_memory_pools());

/// Launches are frequent and most have no memory nodes, so they do not prompt a reading.
pub const LAUNCH: Handler = Handler::informational(|call| {
    // A capturing stream runs nothing.
    if capture::includes(call.stream(1)) {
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
