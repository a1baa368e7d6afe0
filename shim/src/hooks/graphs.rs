//! Graph allocations. A node has its address from the start, and memory only once it is launched.
//! What a launch both allocates and frees is in no ledger entry, only in the measured reserve.

use std::collections::BTreeMap;

use vramwhy_format::Kind;

use super::driver::{self, MemoryNode};
use super::effect::{Effect, Failures, Family};
use super::{Call, capture, measure, pools};
use crate::ledger::{GraphMemory, Place, Space, Undo};
use crate::recorder;

/// Remembers an allocation node, with the stack that made it.
pub fn declare(call: &Call<'_>, place: Option<Place>, address: u64, size: u64) {
    let (kind, device) =
        place.map_or((Kind::Graph, driver::current_device()), |place| place.describe(Kind::Graph));
    call.record(|recorder, entry| {
        recorder
            .objects
            .graph_nodes
            .insert(address, entry.of(kind, device, size).at(Space::Pointer, address));
        if let Some(device) = device {
            recorder.objects.pool_reserves.entry((device, 0)).or_default();
        }
    });
}

/// Reads the `CUDA_MEM_ALLOC_NODE_PARAMS` at `offset` in the struct that argument `index` points to.
fn declare_from(call: &Call<'_>, index: usize, offset: usize) {
    let [size, address] = call.field(index, offset + 104);
    declare(call, pools::place_in_properties(call, index, offset), address, size);
}

fn add_any_node<const PARAMETERS: usize>(call: &Call<'_>) {
    const ALLOCATION_NODE: u32 = 10;
    if call.field::<u32>(PARAMETERS, 0) == ALLOCATION_NODE {
        declare_from(call, PARAMETERS, 16);
    }
}

pub const ADD_ALLOC_NODE: Effect = Effect::after(Family::Allocate, |call| declare_from(call, 4, 0));
pub const ADD_NODE: Effect = Effect::noting(add_any_node::<4>).recording(Failures::OutOfMemory);
pub const ADD_NODE_WITH_EDGES: Effect = Effect::noting(add_any_node::<5>).recording(Failures::OutOfMemory);

fn learn(executable: u64, graph: usize) {
    if recorder::if_recording(|recorder| recorder.objects.graph_nodes.is_empty()) != Some(false) {
        return;
    }
    let mut nodes = Vec::new();
    driver::memory_nodes(graph, &mut nodes);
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

const fn resizing(on_success: fn(&Call<'_>)) -> Effect {
    Effect::after(Family::Resize, on_success).recording(Failures::OutOfMemory)
}

/// `(&executable, graph, ...)`.
pub const INSTANTIATE: Effect = resizing(|call| learn(call.output(0), call.argument(1)));

/// `(executable, graph, ...)`.
pub const UPDATE: Effect = resizing(|call| learn(call.number(0), call.argument(1)));

pub const DESTROY: Effect = Effect::noting(|call| {
    drop(recorder::if_recording(|recorder| recorder.objects.graphs.remove(&call.number(0))))
});

pub const UPLOAD: Effect = resizing(|_| measure::read_pools());

/// Launches are frequent and most have no memory nodes, so they do not prompt a reading.
pub const LAUNCH: Effect = Effect::noting(|call| {
    // A capturing stream runs nothing.
    if capture::includes(call.stream(1)) {
        return;
    }
    let launched = recorder::if_recording(|recorder| {
        let memory = recorder.objects.graphs.get(&call.number(0))?.clone();
        for address in memory.frees {
            if let Some(id) = recorder.driver.find(Space::Pointer, address) {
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
        measure::read_pools();
    }
})
.recording(Failures::OutOfMemory);
