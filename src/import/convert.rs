//! Writes a snapshot as the chunk that the shim would have written.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use vramwhy_format::{self as format, ChunkWriter, Kind, Layer, fact};

use super::frames::{CallId, Stack, Stacks};
use super::history::{History, Segment, Step};
use super::sizes;
use super::snapshot::{Entry, Snapshot};
use crate::allocator::{Settings, round_size, segment_size};
use crate::trace::{Chunk, Series};
use crate::units::size;

const OUT_OF_MEMORY: u32 = 2;
/// The binary by which the analyzer knows a call of PyTorch's allocator.
const ALLOCATOR: &[u8] = b"libc10_cuda.so";

struct Device<'a> {
    ordinal: u32,
    trace: &'a [Entry],
    history: History,
    /// The serial of each block, and the id of each segment's memory.
    serials: Vec<u64>,
    ids: Vec<u64>,
    allocated: u64,
    reserved: u64,
}

struct Writer<'a> {
    chunk: ChunkWriter,
    stacks: &'a Stacks,
    texts: FxHashMap<Rc<str>, u32>,
    /// The id of each call, by the id of the stack that it stands on.
    calls: FxHashMap<(u32, CallId), u32>,
    last_id: u32,
    allocator: u32,
    /// The stack of the engine's work for the latest `backward()`, while that goes on.
    backward: Option<u32>,
    /// The last serial before that call.
    announced: Option<u64>,
    time: u64,
    device: u32,
    last_serial: u64,
    last_address: u64,
    last_allocation: u64,
    capacity: Option<u64>,
    least_card: u64,
}

pub fn to_recording(
    snapshot: Snapshot,
    file: &Path,
    rank: Option<u32>,
    capacity: Option<u64>,
) -> Result<Series> {
    let options = snapshot.allocator_options.as_deref();
    let (settings, _) = Settings::from_environment(options.unwrap_or_default());
    let mut devices = Vec::new();
    for (&ordinal, device) in &snapshot.devices {
        let mut history = History::of(device).with_context(|| format!("cannot read {}", file.display()))?;
        sizes::settle(&mut history, settings.max_split());
        let serials = vec![0; history.blocks.len()];
        let ids = vec![0; history.segments.len()];
        devices.push(Device {
            ordinal,
            trace: &device.trace,
            history,
            serials,
            ids,
            allocated: 0,
            reserved: 0,
        });
    }
    let times = devices.iter().flat_map(|device| device.trace).map(|entry| entry.time_us);
    let started_us = times.filter(|&time| time > 0).min().unwrap_or(0);
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();

    let mut writer = Writer::new(&snapshot.stacks, capacity);
    let chunk = &mut writer.chunk;
    chunk.put(format::Process { started_us, pid_scope: name, command: name, ..Default::default() });
    let contradictions: u64 = devices.iter().map(|device| device.history.contradictions).sum();
    chunk.put(format::Fact { key: fact::SNAPSHOT.as_bytes(), value: contradictions.to_string().as_bytes() });
    for (name, value) in
        [("RANK", rank.map(|rank| rank.to_string()).as_deref()), ("PYTORCH_CUDA_ALLOC_CONF", options)]
    {
        if let Some(value) = value {
            chunk.put(format::Setting { name: name.as_bytes(), value: value.as_bytes() });
        }
    }
    devices.iter_mut().for_each(|device| writer.restate(device));
    // A trace that begins late is a recording that lacks its first chunk.
    let index = u32::from(writer.last_serial + writer.last_allocation > 0);
    writer.chunk.put(format::Position { time: 0, last_serial: writer.last_serial });
    writer.chunk.end_ledger();

    let mut done = vec![0; devices.len()];
    let next = |done: &[usize], devices: &[Device<'_>]| {
        let heads = (0..devices.len())
            .filter_map(|place| Some((place, *devices[place].history.steps.get(done[place])?)));
        heads.min_by_key(|&(_, (time_us, _))| time_us)
    };
    while let Some((place, (time_us, step))) = next(&done, &devices) {
        done[place] += 1;
        writer.advance(time_us.saturating_sub(started_us), devices[place].ordinal);
        writer.write(step, &mut devices[place]);
    }
    ensure!(
        capacity.is_none_or(|capacity| capacity >= writer.least_card),
        "{} shows that its card has at least {}, which is more than --capacity. To try a smaller card, use `vramwhy whatif`.",
        file.display(),
        size(writer.least_card)
    );
    Ok(Series::imported(Chunk::of(writer.chunk, index)))
}

impl<'a> Writer<'a> {
    fn new(stacks: &'a Stacks, capacity: Option<u64>) -> Self {
        let mut chunk = ChunkWriter::default();
        chunk.put(format::Module { id: 1, path: ALLOCATOR, build_id: b"" });
        chunk.put(format::NativeCall { id: 1, parent: 0, module: 1, offset: 0 });
        Self {
            chunk,
            stacks,
            texts: FxHashMap::default(),
            calls: FxHashMap::default(),
            last_id: 1,
            allocator: 1,
            backward: None,
            announced: None,
            time: 0,
            device: 0,
            last_serial: 0,
            last_address: 0,
            last_allocation: 0,
            capacity,
            least_card: 0,
        }
    }

    fn restate(&mut self, device: &mut Device<'_>) {
        if let Some(total) = self.capacity {
            self.chunk.put(format::Device { ordinal: device.ordinal, total, ..Default::default() });
        }
        let mut old_segments = std::mem::take(&mut device.history.old_segments);
        old_segments.sort_by_key(|&place| device.history.segments[place as usize].address);
        old_segments.iter().for_each(|&place| self.take(place, device));
        for &place in &device.history.old_blocks {
            let block = &device.history.blocks[place as usize];
            self.last_serial += 1;
            device.serials[place as usize] = self.last_serial;
            device.allocated += block.size;
            let held = format::HeldTensor {
                serial: self.last_serial,
                device: device.ordinal,
                address: block.address,
                size: block.size,
                requested: block.requested,
                stack: self.stack(block.stack),
                ..Default::default()
            };
            self.chunk.put(held);
        }
        self.chunk.put(format::Totals {
            device: device.ordinal,
            driver_peak: device.reserved,
            driver_allocations: old_segments.len() as u64,
            tensor_peak: device.allocated,
            tensor_allocations: device.history.old_blocks.len() as u64,
            reserved: device.reserved,
            reserved_peak: device.reserved,
            pool: 0,
        });
    }

    fn advance(&mut self, time: u64, device: u32) {
        if time > self.time {
            self.chunk.put(format::Clock { elapsed: time - self.time });
            self.time = time;
        }
        if device != self.device {
            self.chunk.put(format::Thread { id: 0, device, pool: 0 });
            self.device = device;
        }
    }

    fn write(&mut self, step: Step, device: &mut Device<'_>) {
        match step {
            Step::Take(place) => {
                self.follow_backward(device.history.segments[place as usize].stack);
                self.take(place, device);
                let Device { ordinal, reserved, allocated, .. } = *device;
                self.chunk.put(format::PoolTotals { device: ordinal, reserved, allocated, pool: 0 });
            }
            Step::Release(place) => {
                let segment = &device.history.segments[place as usize];
                let id = device.ids[place as usize];
                if segment.range.is_some() {
                    self.chunk.put(format::Free { id: id + 1 });
                }
                self.chunk.put(format::Free { id });
                device.reserved = device.reserved.saturating_sub(segment.size);
            }
            Step::Alloc(place) => {
                let block = &device.history.blocks[place as usize];
                self.follow_backward(block.stack);
                let alloc = format::TensorAlloc {
                    step: block.address.wrapping_sub(self.last_address) as i64,
                    size: block.size as i64,
                    padding: Some(block.size - block.requested),
                    stack: self.stack(block.stack),
                };
                self.chunk.put(alloc);
                self.last_address = block.address;
                self.last_serial += 1;
                device.serials[place as usize] = self.last_serial;
                device.allocated += block.size;
            }
            Step::DelayFree(place) => {
                self.chunk.put(format::FreeDelayed { serial: device.serials[place as usize] });
                self.free(place, device);
            }
            Step::Free(place) if device.history.blocks[place as usize].is_delayed => {
                self.chunk.put(format::FreeCompleted { serial: device.serials[place as usize] });
            }
            Step::Free(place) => self.free(place, device),
            Step::Refusal(place) => {
                let entry = &device.trace[place as usize];
                self.fail(Layer::Runtime, "cudaMalloc", entry, segment_size(round_size(entry.size)), None);
            }
            Step::OutOfMemory(place) => {
                let entry = &device.trace[place as usize];
                if let (Some(free), Some(total)) = (entry.device_free(), self.capacity) {
                    self.chunk.put(format::Reading { device: device.ordinal, free, total });
                }
                self.least_card = self.least_card.max(device.reserved + entry.device_free().unwrap_or(0));
                self.fail(Layer::Pool, "PyTorch", entry, entry.size, entry.device_free());
            }
        }
    }

    fn free(&mut self, place: u32, device: &mut Device<'_>) {
        self.chunk.put(format::TensorFree { back: self.last_serial - device.serials[place as usize] });
        device.allocated -= device.history.blocks[place as usize].size;
    }

    fn take(&mut self, place: u32, device: &mut Device<'_>) {
        let Segment { address, size, stream, is_small, is_private, range, stack } =
            device.history.segments[place as usize];
        self.last_allocation += 1;
        device.ids[place as usize] = self.last_allocation;
        device.reserved += size;
        self.least_card = self.least_card.max(device.reserved);
        let memory = format::Allocation {
            id: self.last_allocation,
            kind: if range.is_some() { Kind::Physical } else { Kind::Device },
            device: Some(device.ordinal),
            address,
            size,
            api: self.text(&if range.is_some() { "cuMemCreate" } else { "cudaMalloc" }.into()),
            python: self.stack(stack),
            native: self.allocator,
            born: self.time,
            ..Default::default()
        };
        self.chunk.put(memory);
        if let Some(range) = range {
            self.last_allocation += 1;
            let api = self.text(&"cuMemMap".into());
            self.chunk.put(format::Allocation {
                id: memory.id + 1,
                kind: Kind::Mapping,
                api,
                parent: memory.id,
                range,
                ..memory
            });
        }
        let id = self.last_allocation;
        self.chunk.put(format::Segment {
            id,
            stream: Some(stream),
            small: is_small,
            captured: is_private,
            ..Default::default()
        });
    }

    fn fail(&mut self, layer: Layer, api: &str, entry: &Entry, size: u64, free: Option<u64>) {
        self.follow_backward(entry.stack);
        let failure = format::Failure {
            layer,
            api: self.text(&api.into()),
            code: OUT_OF_MEMORY,
            kind: Kind::Device,
            device: Some(self.device),
            size: Some(size),
            free,
            python: self.stack(entry.stack),
            native: self.allocator,
            stream: (layer == Layer::Pool).then_some(entry.stream),
            ..Default::default()
        };
        self.chunk.put(failure);
    }

    /// The engine's stacks do not name the `backward()` that they work for, so it is the latest one.
    fn follow_backward(&mut self, stack: Stack) {
        let caller = match stack.begins_backward {
            _ if stack.is_in_engine && self.backward.is_some() => return,
            Some(call) if !stack.is_in_engine => call.get(),
            // A call that is given its gradients makes no tensor of ones.
            _ if stack.is_in_engine => 0,
            _ if stack.call == 0 => return,
            _ => {
                self.backward = None;
                return;
            }
        };
        let parent = self.call(0, caller);
        // A new segment has the stack of the tensor that follows it, and is no second call.
        if self.announced != Some(self.last_serial) {
            self.announced = Some(self.last_serial);
            self.chunk.put(format::Backward { stack: parent });
        }
        self.backward = Some(self.engine(parent));
    }

    fn stack(&mut self, stack: Stack) -> u32 {
        let base = match self.backward {
            // With only Python's frames recorded, the engine's own work has no stack at all.
            Some(engine) if stack.is_in_engine || stack.call == 0 => engine,
            None if stack.is_in_engine => self.engine(0),
            _ => 0,
        };
        self.call(base, stack.call)
    }

    fn engine(&mut self, parent: u32) -> u32 {
        *self.calls.entry((parent, CallId::MAX)).or_insert_with(|| {
            self.last_id += 1;
            self.chunk.put(format::BackwardCall { id: self.last_id, parent });
            self.last_id
        })
    }

    /// The id of the stack that has `call` and all its callers inside `base`.
    fn call(&mut self, base: u32, mut call: CallId) -> u32 {
        let mut undefined = Vec::new();
        while call != 0 && !self.calls.contains_key(&(base, call)) {
            undefined.push(call);
            call = self.stacks.calls[call as usize - 1].0;
        }
        let mut parent = if call == 0 { base } else { self.calls[&(base, call)] };
        for call in undefined.into_iter().rev() {
            let frame = &self.stacks.calls[call as usize - 1].1;
            let (file, function) = (self.text(&frame.file), self.text(&frame.function));
            self.last_id += 1;
            self.chunk.put(format::PythonCall { id: self.last_id, parent, file, function, line: frame.line });
            self.calls.insert((base, call), self.last_id);
            parent = self.last_id;
        }
        parent
    }

    fn text(&mut self, text: &Rc<str>) -> u32 {
        let next = self.texts.len() as u32 + 1;
        *self.texts.entry(text.clone()).or_insert_with(|| {
            self.chunk.put(format::Text { id: next, bytes: text.as_bytes() });
            next
        })
    }
}
