//! What a snapshot says, whichever version of PyTorch wrote it.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::frames::{Frame, Stack, Stacks};
use super::pickle::{Pickle, Value};
use crate::trace::{DEEPEST_STACK, DEVICES, LARGEST_COUNT, LARGEST_SIZE};

/// Entries, segments, blocks and distinct frames together. A pickle can refer to one list many times.
const MOST_ITEMS: usize = 50_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Alloc,
    /// The block can be used again, which `record_stream()` may delay.
    Free,
    Take {
        is_expandable: bool,
    },
    Release {
        is_expandable: bool,
    },
    OutOfMemory,
}

pub struct Entry {
    pub action: Action,
    /// For an error, this is the free bytes of the device.
    pub address: Option<u64>,
    pub size: u64,
    pub stream: u64,
    pub stack: Stack,
    /// In microseconds of Unix time, or 0 before PyTorch 2.3.
    pub time_us: u64,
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
    fn get(self, key: &str) -> Option<Value> {
        self.items.iter().find(|[found, _]| self.pickle.text(*found) == Some(key)).map(|&[_, value]| value)
    }

    fn text(self, key: &str) -> Option<&'a str> {
        self.pickle.text(self.get(key)?)
    }

    fn number(self, key: &str) -> Option<u64> {
        self.get(key)?.number()
    }

    fn list(self, key: &str) -> Option<&'a [Value]> {
        self.pickle.list(self.get(key)?)
    }

    fn size(self, key: &str) -> Result<u64> {
        self.number(key)
            .filter(|&size| size <= LARGEST_SIZE)
            .with_context(|| format!("a `{key}` is missing or absurd"))
    }
}

struct Extractor<'a> {
    pickle: &'a Pickle,
    snapshot: Snapshot,
    /// Equal lists of frames have one place in the pickle.
    stacks: FxHashMap<(*const Value, usize), Stack>,
    frames: FxHashMap<Value, Frame>,
    texts: FxHashMap<Value, Rc<str>>,
    items: usize,
}

impl Snapshot {
    pub fn from_pickle(pickle: &Pickle, top: Value) -> Result<Self> {
        let mut extractor = Extractor {
            pickle,
            snapshot: Self::default(),
            stacks: FxHashMap::default(),
            frames: FxHashMap::default(),
            texts: FxHashMap::default(),
            items: 0,
        };
        // `torch.cuda.memory_snapshot()` gives only the segments.
        if let Some(segments) = pickle.list(top) {
            segments.iter().try_for_each(|&segment| extractor.add_segment(segment))?;
            return Ok(extractor.snapshot);
        }
        let top = extractor.dict(top)?;
        let segments = top.list("segments").context("it has no list of `segments`")?;
        segments.iter().try_for_each(|&segment| extractor.add_segment(segment))?;
        for (ordinal, &trace) in (0..).zip(top.list("device_traces").unwrap_or_default()) {
            let trace = pickle.list(trace).context("`device_traces` is not a list of lists")?;
            trace.iter().try_for_each(|&entry| extractor.add_entry(ordinal, entry))?;
        }
        let settings = top.get("allocator_settings").and_then(|settings| extractor.dict(settings).ok());
        let options =
            settings.and_then(|it| it.text("PYTORCH_CUDA_ALLOC_CONF").or(it.text("PYTORCH_ALLOC_CONF")));
        Ok(Self {
            allocator_options: options.filter(|it| !it.is_empty()).map(str::to_owned),
            ..extractor.snapshot
        })
    }
}

impl<'a> Extractor<'a> {
    fn count(&mut self, items: usize) -> Result<()> {
        self.items += items;
        ensure!(
            self.items <= MOST_ITEMS,
            "it is past the limit of {} million entries",
            MOST_ITEMS / 1_000_000
        );
        Ok(())
    }

    fn dict(&mut self, value: Value) -> Result<Dict<'a>> {
        const MOST_KEYS: usize = 64;
        self.count(1)?;
        match self.pickle.dict(value) {
            Some(items) if items.len() <= MOST_KEYS => Ok(Dict { pickle: self.pickle, items }),
            _ => bail!("it holds other data"),
        }
    }

    fn device(&mut self, ordinal: u64) -> Result<&mut Device> {
        ensure!(ordinal < DEVICES.into(), "it is past the limit of {DEVICES} devices");
        Ok(self.snapshot.devices.entry(ordinal as u32).or_default())
    }

    fn add_entry(&mut self, ordinal: u64, entry: Value) -> Result<()> {
        let entry = self.dict(entry)?;
        let action = match entry.text("action").context("an entry has no `action`")? {
            "alloc" => Action::Alloc,
            "free_completed" | "free" => Action::Free,
            "segment_alloc" => Action::Take { is_expandable: false },
            "segment_map" => Action::Take { is_expandable: true },
            "segment_free" => Action::Release { is_expandable: false },
            "segment_unmap" => Action::Release { is_expandable: true },
            "oom" => Action::OutOfMemory,
            _ => return Ok(()),
        };
        let is_error = action == Action::OutOfMemory;
        let entry = Entry {
            action,
            address: if is_error {
                entry.size("device_free").ok()
            } else {
                Some(entry.number("addr").context("an entry has no `addr`")?)
            },
            // A program may ask for any size at all.
            size: if is_error { entry.number("size").unwrap_or(u64::MAX / 4) } else { entry.size("size")? },
            stream: entry.number("stream").unwrap_or(0),
            stack: if action == Action::Free { Stack::default() } else { self.stack(entry)? },
            time_us: entry.number("time_us").filter(|&time| time <= LARGEST_COUNT).unwrap_or(0),
        };
        self.device(ordinal)?.trace.push(entry);
        Ok(())
    }

    fn add_segment(&mut self, segment: Value) -> Result<()> {
        let segment = self.dict(segment)?;
        let ordinal = segment.number("device").unwrap_or(0);
        let start = segment.number("address").context("a segment has no `address`")?;
        let mut next = start;
        for &block in segment.list("blocks").context("a segment has no `blocks`")? {
            let block = self.dict(block)?;
            let address = block.number("address").unwrap_or(next);
            let size = block.size("size")?;
            next = address.saturating_add(size);
            // An inactive block keeps the request of its last tensor, so only the state tells.
            if block.text("state").context("a block has no `state`")? == "inactive" {
                continue;
            }
            // Until late 2023, a block's stack was in its history.
            let history =
                block.list("history").and_then(<[_]>::first).map(|&it| self.dict(it)).transpose()?;
            let requested = block.number("requested_size").or(history.and_then(|it| it.number("real_size")));
            let stack = self.stack(history.unwrap_or(block))?;
            let requested = requested.filter(|&bytes| bytes > 0).map_or(size, |bytes| bytes.min(size));
            self.device(ordinal)?.blocks.push(Block { address, size, requested, stack });
        }
        let segment = Segment {
            address: start,
            size: segment.size("total_size")?,
            stream: segment.number("stream").unwrap_or(0),
            is_small: segment.text("segment_type") == Some("small"),
            is_expandable: segment.number("is_expandable") == Some(1),
            is_private: segment
                .list("segment_pool_id")
                .unwrap_or_default()
                .iter()
                .take(2)
                .any(|id| id.number() != Some(0)),
            stack: self.stack(segment)?,
        };
        self.device(ordinal)?.segments.push(segment);
        Ok(())
    }

    fn stack(&mut self, owner: Dict<'a>) -> Result<Stack> {
        let list = owner.list("frames").unwrap_or_default();
        let key = (list.as_ptr(), list.len());
        if let Some(&known) = self.stacks.get(&key) {
            return Ok(known);
        }
        let list = &list[..list.len().min(DEEPEST_STACK as usize)];
        for &frame in list {
            if !self.frames.contains_key(&frame) {
                let dict = self.dict(frame)?;
                let line = dict.number("line").and_then(|line| line.try_into().ok()).unwrap_or(0);
                let read =
                    Frame { file: self.text(dict, "filename"), function: self.text(dict, "name"), line };
                self.frames.insert(frame, read);
            }
        }
        let stack = self.snapshot.stacks.add(list.iter().rev().map(|frame| &self.frames[frame]));
        self.stacks.insert(key, stack);
        Ok(stack)
    }

    /// Windows' paths get forward slashes, which is how libraries are recognised.
    fn text(&mut self, dict: Dict<'a>, key: &str) -> Rc<str> {
        const LONGEST: usize = 1024;
        let Some(value) = dict.get(key) else { return Rc::default() };
        let convert = || {
            self.pickle
                .text(value)
                .unwrap_or_default()
                .chars()
                .take(LONGEST)
                .collect::<String>()
                .replace('\\', "/")
                .into()
        };
        self.texts.entry(value).or_insert_with(convert).clone()
    }
}
