//! The recent past of one device: when each tensor and allocation was made, and when it was freed.
//!
//! Time here is counted in tensors, by their serials. That is the program's own clock, and reads
//! the same on a fast GPU and a slow one.

use rustc_hash::FxHashMap;
use vramwhy_format::Kind;

use super::Process;
use super::process::Position;
use crate::trace::{Allocation, Event, Frame, Tensor};

/// How many chunks are read again. They hold several hundred steps of a large model.
const CHUNKS: usize = 3;

#[derive(Clone, Copy)]
pub struct Life {
    pub tensor: Tensor,
    /// The last serial that had been given out when it was freed.
    pub freed: Option<u64>,
    /// The device's live tensor bytes just before it.
    pub live_before: u64,
}

impl Life {
    pub fn is_live_at(&self, serial: u64) -> bool {
        self.tensor.serial <= serial && self.freed.is_none_or(|freed| freed >= serial)
    }
}

pub struct DriverLife {
    pub allocation: Allocation,
    pub is_freed: bool,
    /// Whether PyTorch's cache took it.
    pub is_segment: bool,
    /// How many frees of any sort came before it; `None` if it is older than the history.
    pub frees_before: Option<u64>,
    /// For physical memory, how many times it has been mapped and unmapped.
    pub mappings: (u32, u32),
}

#[derive(Default)]
pub struct History {
    /// In order. The first `older` were already live when the history begins.
    lives: Vec<Life>,
    older: usize,
    /// In order of id.
    pub driver: Vec<DriverLife>,
    /// The last serial before each of the program's own calls to `backward()`.
    pub backward: Vec<u64>,
    pub frees: u64,
}

impl History {
    pub fn all(&self) -> &[Life] {
        &self.lives
    }

    /// Every tensor made within the history.
    pub fn recent(&self) -> &[Life] {
        &self.lives[self.older..]
    }

    pub fn last_serial(&self) -> u64 {
        self.lives.last().map_or(0, |life| life.tensor.serial)
    }

    pub fn backward_calls_since(&self, serial: u64) -> u64 {
        (self.backward.len() - self.backward.partition_point(|&at| at < serial)) as u64
    }

    /// The tensors made after `first` and before `last`.
    pub fn between(&self, first: u64, last: u64) -> &[Life] {
        let index = |serial| self.recent().partition_point(|life| life.tensor.serial < serial);
        self.recent().get(index(first.saturating_add(1))..index(last)).unwrap_or_default()
    }

    fn driver_life(&mut self, id: u64) -> Option<&mut DriverLife> {
        let index = self.driver.binary_search_by_key(&id, |life| life.allocation.id).ok()?;
        self.driver.get_mut(index)
    }
}

#[derive(Default)]
struct Builder {
    history: History,
    live: FxHashMap<u64, usize>,
    live_bytes: u64,
    last_serial: u64,
    backward: Vec<(u64, crate::trace::StackId)>,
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
                    restored.is_freed = false;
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
                    DriverLife {
                        allocation,
                        is_freed: false,
                        is_segment: false,
                        frees_before,
                        mappings: (0, 0),
                    },
                );
            }
            Event::Free { id } => {
                history.frees += 1;
                let Some(life) = history.driver_life(id) else { return };
                life.is_freed = true;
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

impl Process {
    /// The history of `device` up to `position`, from as many whole chunks as lead straight there.
    pub fn history(&mut self, device: u32, position: Position) -> History {
        let index_of =
            |process: &Self, chunk: usize| process.chunks.get(chunk).map(|name| name.index as usize);
        let earliest = position.chunk.saturating_sub(CHUNKS - 1);
        let mut builder = Builder::default();
        let mut follows_on = false;
        for chunk in earliest..=position.chunk {
            let is_fresh = !follows_on;
            if is_fresh {
                builder = Builder::default();
            }
            let is_whole = self.revisit(
                chunk,
                (chunk == position.chunk).then_some(position.events),
                |event, is_restated, _| {
                    if is_fresh || !is_restated {
                        builder.add(event, is_restated, device);
                    }
                },
            );
            follows_on = is_whole.is_some()
                && index_of(self, chunk).map(|index| index + 1) == index_of(self, chunk + 1);
        }
        let mut history = builder.history;
        history.lives[..history.older].sort_by_key(|life| life.tensor.serial);
        // Activation checkpointing calls backward from inside backward.
        let is_nested = |stack| self.stacks.frames(stack).any(|frame| *frame == Frame::Backward);
        history.backward =
            builder.backward.into_iter().filter(|&(_, stack)| !is_nested(stack)).map(|(at, _)| at).collect();
        history
    }
}
