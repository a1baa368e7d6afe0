//! What a snapshot says, whichever version of PyTorch wrote it.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustc_hash::FxHashMap;

use super::frames::{Frame, Stack, Stacks};
use super::pickle::{Pickle, Value};
use crate::trace::{DEEPEST_STACK, DEVICES, LARGEST_COUNT, LARGEST_SIZE};

/// Entries, segments, blocks and distinct frames together. A pickle can refer to one list many times.
const MOST_ITEMS: usize = 100_000_000;
/// The place of an entry that changes nothing.
const IGNORED: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Alloc,
    /// The tensor is gone, and its block waits for the streams that `record_stream()` named.
    DelayFree,
    /// The block can be used again.
    Free,
    Take {
        is_expandable: bool,
    },
    Release {
        is_expandable: bool,
    },
    OutOfMemory,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub action: Action,
    /// An error has [`Self::device_free`] here.
    pub address: u64,
    pub size: u64,
    pub stream: u64,
    pub stack: Stack,
    /// In microseconds of Unix time, or 0 before PyTorch 2.3.
    pub time_us: u64,
}

impl Entry {
    pub fn device_free(&self) -> Option<u64> {
        (self.address <= LARGEST_SIZE).then_some(self.address)
    }
}

pub struct Block {
    pub address: u64,
    pub size: u64,
    pub requested: u64,
    pub stack: Stack,
}

pub struct Segment {
    pub address: u64,
    pub size: u64,
    pub stream: u64,
    pub is_small: bool,
    pub is_expandable: bool,
    /// In the pool of a CUDA graph, or a `MemPool`.
    pub is_private: bool,
    pub stack: Stack,
}

/// The segments and blocks are those at the end of the trace.
#[derive(Default)]
pub struct Device {
    pub trace: Vec<Entry>,
    pub segments: Vec<Segment>,
    pub blocks: Vec<Block>,
}

#[derive(Default)]
pub struct Snapshot {
    pub devices: BTreeMap<u32, Device>,
    pub stacks: Stacks,
    /// The text of `PYTORCH_CUDA_ALLOC_CONF`.
    pub allocator_options: Option<String>,
}

#[derive(Clone, Copy)]
struct Dict<'a> {
    pickle: &'a Pickle,
    items: &'a [[Value; 2]],
}

impl<'a> Dict<'a> {
    #[inline(always)]
    fn get(self, key: &str) -> Option<Value> {
        self.items.iter().find(|[found, _]| self.pickle.text(*found) == Some(key)).map(|&[_, value]| value)
    }

    #[inline(always)]
    fn text(self, key: &str) -> Option<&'a str> {
        self.pickle.text(self.get(key)?)
    }

    #[inline(always)]
    fn number(self, key: &str) -> Option<u64> {
        self.get(key)?.number()
    }

    fn list(self, key: &str) -> Option<&'a [Value]> {
        self.pickle.list(self.get(key)?)
    }

    #[inline(always)]
    fn size(self, key: &str) -> Result<u64> {
        self.number(key)
            .filter(|&size| size <= LARGEST_SIZE)
            .with_context(|| format!("a `{key}` is missing or absurd"))
    }
}

#[derive(Default)]
struct Extractor {
    snapshot: Snapshot,
    /// Those of all devices, in the order of the file.
    entries: Vec<Entry>,
    stacks: FxHashMap<Range<usize>, Stack>,
    frames: FxHashMap<Value, Frame>,
    texts: FxHashMap<Value, Rc<str>>,
    items: usize,
}

impl Snapshot {
    /// An error completes the sentence "FILE ...".
    pub fn read(input: impl Read) -> Result<Self> {
        let no_snapshot = |error| anyhow!("is a pickle, but not one of PyTorch's memory snapshots: {error}");
        let mut extractor = Extractor::default();
        let take = |pickle: &Pickle, items: &[[Value; 2]]| {
            extractor.take_entry(Dict { pickle, items }).map_err(no_snapshot)
        };
        let (pickle, top) = Pickle::read(input, take)?;
        let traces = extractor.read_top(&pickle, top).map_err(no_snapshot)?;
        drop(pickle);
        for (ordinal, places) in (0..).zip(traces).filter(|(_, places)| !places.is_empty()) {
            let trace = places.into_iter().map(|place| extractor.entries[place as usize]).collect();
            extractor.device(ordinal).map_err(no_snapshot)?.trace = trace;
        }
        Ok(extractor.snapshot)
    }
}

impl Extractor {
    /// Returns the places of each device's entries.
    fn read_top(&mut self, pickle: &Pickle, top: Value) -> Result<Vec<Vec<u32>>> {
        // `torch.cuda.memory_snapshot()` gives only the segments.
        if let Some(segments) = pickle.list(top) {
            segments.iter().try_for_each(|&segment| self.add_segment(pickle, segment))?;
            return Ok(Vec::new());
        }
        let top = self.dict(pickle, top)?;
        let segments = top.list("segments").context("it has no list of `segments`")?;
        segments.iter().try_for_each(|&segment| self.add_segment(pickle, segment))?;
        let settings = top.get("allocator_settings").and_then(|settings| self.dict(pickle, settings).ok());
        let options =
            settings.and_then(|it| it.text("PYTORCH_CUDA_ALLOC_CONF").or(it.text("PYTORCH_ALLOC_CONF")));
        self.snapshot.allocator_options = options.filter(|it| !it.is_empty()).map(str::to_owned);

        let mut traces = Vec::new();
        for &trace in top.list("device_traces").unwrap_or_default() {
            let trace = pickle.list(trace).context("`device_traces` is not a list of lists")?;
            self.count(1 + trace.len())?;
            let places =
                trace.iter().map(|&entry| pickle.taken(entry)).filter(|&place| place != Some(IGNORED));
            traces.push(places.collect::<Option<_>>().context("an entry has no `action`")?);
        }
        Ok(traces)
    }

    fn count(&mut self, items: usize) -> Result<()> {
        self.items += items;
        ensure!(
            self.items <= MOST_ITEMS,
            "it is past the limit of {} million entries",
            MOST_ITEMS / 1_000_000
        );
        Ok(())
    }

    fn dict<'a>(&mut self, pickle: &'a Pickle, value: Value) -> Result<Dict<'a>> {
        const MOST_KEYS: usize = 64;
        self.count(1)?;
        match pickle.dict(value) {
            Some(items) if items.len() <= MOST_KEYS => Ok(Dict { pickle, items }),
            _ => bail!("it holds other data"),
        }
    }

    fn device(&mut self, ordinal: u64) -> Result<&mut Device> {
        ensure!(ordinal < DEVICES.into(), "it is past the limit of {DEVICES} devices");
        Ok(self.snapshot.devices.entry(ordinal as u32).or_default())
    }

    /// `None` if it is no entry.
    fn take_entry(&mut self, entry: Dict<'_>) -> Result<Option<u32>> {
        let action = match entry.text("action") {
            None => return Ok(None),
            Some("alloc") => Action::Alloc,
            Some("free_requested") => Action::DelayFree,
            Some("free_completed" | "free") => Action::Free,
            Some("segment_alloc") => Action::Take { is_expandable: false },
            Some("segment_map") => Action::Take { is_expandable: true },
            Some("segment_free") => Action::Release { is_expandable: false },
            Some("segment_unmap") => Action::Release { is_expandable: true },
            Some("oom") => Action::OutOfMemory,
            Some(_) => return Ok(Some(IGNORED)),
        };
        let (address, size) = if action == Action::OutOfMemory {
            // A program may ask for any size at all.
            (entry.size("device_free").unwrap_or(u64::MAX), entry.number("size").unwrap_or(u64::MAX / 4))
        } else {
            (entry.number("addr").context("an entry has no `addr`")?, entry.size("size")?)
        };
        // Most frees are completed by the very next entry.
        if let Some(last) = self.entries.last_mut()
            && (last.action, action, last.address) == (Action::DelayFree, Action::Free, address)
        {
            last.action = Action::Free;
            return Ok(Some(IGNORED));
        }
        let is_free = matches!(action, Action::DelayFree | Action::Free);
        let stack = if is_free { Stack::default() } else { self.stack(entry)? };
        let stream = entry.number("stream").unwrap_or(0);
        let time_us = entry.number("time_us").filter(|&time| time <= LARGEST_COUNT).unwrap_or(0);
        self.entries.push(Entry { action, address, size, stream, stack, time_us });
        Ok(Some(self.entries.len() as u32 - 1))
    }

    fn add_segment(&mut self, pickle: &Pickle, segment: Value) -> Result<()> {
        let segment = self.dict(pickle, segment)?;
        let ordinal = segment.number("device").unwrap_or(0);
        let start = segment.number("address").context("a segment has no `address`")?;
        let mut next = start;
        for &block in segment.list("blocks").context("a segment has no `blocks`")? {
            let block = self.dict(pickle, block)?;
            let address = block.number("address").unwrap_or(next);
            let size = block.size("size")?;
            next = address.saturating_add(size);
            // An inactive block keeps the request of its last tensor, so only the state tells.
            if block.text("state").context("a block has no `state`")? == "inactive" {
                continue;
            }
            // Until late 2023, a block's stack was in its history.
            let history = block.list("history").and_then(<[_]>::first);
            let history = history.map(|&it| self.dict(pickle, it)).transpose()?;
            let requested = block.number("requested_size").or(history.and_then(|it| it.number("real_size")));
            let requested = requested.filter(|&bytes| bytes > 0).map_or(size, |bytes| bytes.min(size));
            let stack = self.stack(history.unwrap_or(block))?;
            self.device(ordinal)?.blocks.push(Block { address, size, requested, stack });
        }
        let pool_id = segment.list("segment_pool_id").unwrap_or_default();
        let segment = Segment {
            address: start,
            size: segment.size("total_size")?,
            stream: segment.number("stream").unwrap_or(0),
            is_small: segment.text("segment_type") == Some("small"),
            is_expandable: segment.number("is_expandable") == Some(1),
            is_private: pool_id.iter().take(2).any(|id| id.number() != Some(0)),
            stack: self.stack(segment)?,
        };
        self.device(ordinal)?.segments.push(segment);
        Ok(())
    }

    fn stack(&mut self, owner: Dict<'_>) -> Result<Stack> {
        let place =
            owner.get("frames").and_then(|frames| owner.pickle.place_of_list(frames)).unwrap_or_default();
        if let Some(&known) = self.stacks.get(&place) {
            return Ok(known);
        }
        let list = owner.list("frames").unwrap_or_default();
        let list = &list[..list.len().min(DEEPEST_STACK as usize)];
        for &frame in list {
            if !self.frames.contains_key(&frame) {
                let dict = self.dict(owner.pickle, frame)?;
                let line = dict.number("line").and_then(|line| line.try_into().ok()).unwrap_or(0);
                let read =
                    Frame { file: self.text(dict, "filename"), function: self.text(dict, "name"), line };
                self.frames.insert(frame, read);
            }
        }
        let stack = self.snapshot.stacks.add(list.iter().rev().map(|frame| &self.frames[frame]));
        self.stacks.insert(place, stack);
        Ok(stack)
    }

    /// Windows' paths get forward slashes, which is how libraries are recognised.
    fn text(&mut self, dict: Dict<'_>, key: &str) -> Rc<str> {
        const LONGEST: usize = 1024;
        let Some(value) = dict.get(key) else { return Rc::default() };
        let start = || dict.pickle.text(value).unwrap_or_default().chars().take(LONGEST).collect::<String>();
        self.texts.entry(value).or_insert_with(|| start().replace('\\', "/").into()).clone()
    }
}
