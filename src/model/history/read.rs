//! Builds a history from the last few chunks, and from the ledgers of earlier ones.

use rustc_hash::{FxHashMap, FxHashSet};
use vramwhy_format::Kind;

use super::{DriverLife, History, Life};
use crate::frameworks::is_torch_allocator;
use crate::model::Process;
use crate::model::process::Position;
use crate::trace::{Allocation, Event, Frame, ScopeId, StackId, Stacks, Tensor};

/// How many chunks are read again. They hold several hundred steps of a large model.
const CHUNKS: usize = 3;
/// How many ledgers from before those are looked at, spread over the run.
const EARLIER_LEDGERS: usize = 32;

#[derive(Default)]
struct Builder {
    /// Whether tensors are driver allocations, and go by their ids.
    is_uncached: bool,
    history: History,
    live: FxHashMap<u64, usize>,
    live_bytes: u64,
    last_serial: u64,
    backward: Vec<(u64, StackId)>,
}

impl Builder {
    fn add(&mut self, event: Event, is_restated: bool, device: u32) {
        let history = &mut self.history;
        match event {
            Event::Tensor(tensor) => {
                self.last_serial = self.last_serial.max(tensor.serial);
                if tensor.device == device {
                    self.live.insert(tensor.serial, history.lives.len());
                    history.lives.push(Life { tensor, freed: None, live_before: self.live_bytes });
                    history.older += usize::from(is_restated);
                    self.live_bytes += tensor.size;
                }
            }
            Event::TensorFree { serial } => {
                if let Some(index) = self.live.remove(&serial) {
                    history.lives[index].freed = Some(self.last_serial);
                    self.live_bytes -= history.lives[index].tensor.size;
                    history.frees += 1;
                }
            }
            Event::Allocation(allocation) if allocation.device.is_none_or(|on| on == device) => {
                if let Some(restored) = history.driver_life(allocation.id) {
                    restored.freed = None;
                    return;
                }
                if let Some(memory) =
                    history.driver_life(allocation.parent).filter(|_| allocation.kind == Kind::Mapping)
                {
                    memory.mappings.0 += 1;
                }
                let frees_before = (!is_restated).then_some(history.frees);
                let place = history.driver.partition_point(|life| life.allocation.id < allocation.id);
                history.driver.insert(
                    place,
                    DriverLife { allocation, freed: None, is_segment: false, frees_before, mappings: (0, 0) },
                );
            }
            Event::Free { id } if self.is_uncached && self.live.contains_key(&id) => {
                self.add(Event::TensorFree { serial: id }, is_restated, device)
            }
            Event::Free { id } => {
                history.frees += 1;
                let frees = history.frees;
                let Some(life) = history.driver_life(id) else { return };
                life.freed = Some(frees);
                let mapped = (life.allocation.kind == Kind::Mapping).then_some(life.allocation.parent);
                if let Some(memory) = mapped.and_then(|id| history.driver_life(id)) {
                    memory.mappings.1 += 1;
                }
            }
            Event::Segment(segment) => {
                let backing = history
                    .driver_life(segment.id)
                    .map(|life| (life.allocation.kind == Kind::Mapping).then_some(life.allocation.parent));
                if let Some(life) =
                    backing.and_then(|mapped| history.driver_life(mapped.unwrap_or(segment.id)))
                {
                    life.is_segment = true;
                }
            }
            Event::Backward { stack } => self.backward.push((self.last_serial, stack)),
            _ => {}
        }
    }
}

/// What PyTorch takes from the driver when it has no cache is a tensor, and is diagnosed as one.
fn as_tensor(event: Event, stacks: &Stacks) -> Event {
    match event {
        Event::Allocation(Allocation {
            id,
            kind,
            device: Some(device),
            address,
            size,
            ref origin,
            born,
            thread,
            ..
        }) if kind.is_on_card() && is_torch_allocator(stacks, origin.native) => Event::Tensor(Tensor {
            serial: id,
            device,
            address,
            size,
            requested: Some(size),
            stack: origin.python,
            born,
            thread,
            scope: ScopeId::default(),
        }),
        other => other,
    }
}

impl Process {
    /// The history of `device` up to `position`, from as many whole chunks as lead straight there.
    pub fn history(&mut self, device: u32, position: Position) -> History {
        let index_of =
            |process: &Self, chunk: usize| process.chunks.get(chunk).map(|name| name.index as usize);
        let is_uncached = self.has_uncached_tensors(device);
        let earliest = position.chunk.saturating_sub(CHUNKS - 1);
        let mut builder = Builder::default();
        let (mut follows_on, mut first_chunk) = (false, earliest);
        for chunk in earliest..=position.chunk {
            let is_fresh = !follows_on;
            if is_fresh {
                (builder, first_chunk) = (Builder { is_uncached, ..Builder::default() }, chunk);
            }
            let is_whole = self.revisit(
                chunk,
                (chunk == position.chunk).then_some(position.events),
                |event, is_restated, _, stacks| {
                    if is_fresh || !is_restated {
                        builder.add(
                            if is_uncached { as_tensor(event, stacks) } else { event },
                            is_restated,
                            device,
                        );
                    }
                },
            );
            follows_on = is_whole.is_some()
                && index_of(self, chunk).map(|index| index + 1) == index_of(self, chunk + 1);
        }
        let mut history = builder.history;
        history.lives[..history.older].sort_by_key(|life| life.tensor.serial);
        history.order = history.recent().iter().map(|life| (life.tensor.stack, life.tensor.thread)).collect();
        for (place, life) in (0..).zip(&history.lives) {
            history.by_stack.entry(life.tensor.stack).or_default().push(place);
        }
        self.look_further_back(&mut history, device, first_chunk);
        // Activation checkpointing calls backward from inside backward.
        let is_nested = |stack| self.stacks.frames(stack).any(|frame| *frame == Frame::Backward);
        history.backward =
            builder.backward.into_iter().filter(|&(_, stack)| !is_nested(stack)).map(|(at, _)| at).collect();
        history
    }

    /// Even a chunk that the size cap has cut still has its ledger, which shows what came and went.
    fn look_further_back(&mut self, history: &mut History, device: u32, first_chunk: usize) {
        let (earlier, rest) =
            self.chunk_times.split_at(self.chunk_times.partition_point(|it| it.0 < first_chunk));
        history.began = rest.first().map_or(0, |&(_, time)| time);
        let is_uncached = self.has_uncached_tensors(device);
        let stride = earlier.len().div_ceil(EARLIER_LEDGERS).max(1);
        let chunks: Vec<usize> = earlier.iter().step_by(stride).map(|&(chunk, _)| chunk).collect();
        let kept: FxHashSet<u64> = history.lives[..history.older].iter().map(|it| it.tensor.serial).collect();
        for chunk in chunks {
            let mut gone = FxHashMap::<(StackId, StackId), u64>::default();
            self.revisit_ledger(chunk, |event, stacks| {
                match if is_uncached { as_tensor(event, stacks) } else { event } {
                    Event::Tensor(it) if it.device == device && !kept.contains(&it.serial) => {
                        *gone.entry((it.stack, StackId::default())).or_default() += it.size
                    }
                    Event::Allocation(it)
                        if it.device.is_none_or(|on| on == device)
                            && history.driver_life(it.id).is_none() =>
                    {
                        *gone.entry((it.origin.python, it.origin.native)).or_default() += it.size
                    }
                    _ => {}
                }
            });
            for (stacks, bytes) in gone {
                let most = history.released.entry(stacks).or_default();
                *most = bytes.max(*most);
            }
        }
    }
}
