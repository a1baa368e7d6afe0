//! Turns one GPU's events into steps.
//!
//! The recording has the allocator's answers, and three things must be worked back from them: a
//! tensor's stream is that of the segment that it landed in; segments given back with no request in
//! need of room mean `empty_cache()`; and the rest of the card is whatever the cache did not hold.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::ControlFlow;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use vramwhy_format::{Kind, Layer, Segment};

use super::Settings;
use super::allocator::{SMALL_SEGMENT, SMALLEST_BLOCK, segment_size};
use super::opening::Opening;
use super::outside::Outside;
use super::script::Writer;
use super::step::{Pool, Step, rounded};
use crate::model::{CacheSegment, Ledger, Visit, is_out_of_memory, is_torch_allocator};
use crate::trace::{Allocation, Event, Failure, Stacks, Tensor};

/// Which part of a recording to transcribe, and what must be known to read it.
#[derive(Clone)]
pub struct Source {
    pub device: u32,
    pub total: u64,
    /// When the last gap ends.
    pub resumes_at: Option<u64>,
    /// The refusal at which to stop, which may be on another GPU.
    pub last_request: Option<Failure>,
    pub died_here: bool,
    pub settings: Settings,
    pub limit: Option<u64>,
    /// Contexts and neighbours, until the first measurement.
    pub unexplained: u64,
}

/// What the steps add up to.
#[derive(Debug, Default, Clone)]
pub struct Totals {
    pub allocations: u64,
    /// Those for which only the size of the block is known, and not what was asked.
    pub inexact: u64,
    pub caught: u64,
    /// No allocator could do with a smaller card, or a lower limit.
    pub least_card: u64,
    pub least_limit: u64,
    pub most_outside: u64,
    pub most_in_graph_pools: u64,
    /// How many more segments lay above all earlier ones than below them all.
    pub rise: i64,
    /// Whether events were missing that the first reading had.
    pub was_cut: bool,
}

/// A segment, or a page of one.
#[derive(Clone, Copy)]
struct Home {
    size: u64,
    stream: usize,
    is_captured: bool,
}

/// Segments given back since the last step.
struct Released {
    reserved_before: u64,
    /// The pool and size of each stretch, and where the last one ended.
    stretches: Vec<(Pool, u64)>,
    end: u64,
}

pub struct Transcriber<'a> {
    source: &'a Source,
    out: Writer<'a>,
    totals: Totals,
    has_begun: bool,
    outside: Outside,
    streams: FxHashMap<Option<u64>, usize>,
    homes: BTreeMap<u64, Home>,
    /// The slot and size of each live tensor, by its serial.
    live: FxHashMap<u64, (u32, u64)>,
    live_bytes: u64,
    vacant_slots: BinaryHeap<Reverse<u32>>,
    reserved: u64,
    graph_pools: u64,
    released: Option<Released>,
    /// Whether the driver has refused the request that is being served.
    is_retrying: bool,
    new_segment: Option<u64>,
    lowest_and_highest: Option<(u64, u64)>,
    /// Whether anything but tensors has come or gone since the last request.
    has_news: bool,
    /// The figures that the steps so far have given.
    told: [u64; 3],
}

impl<'a> Transcriber<'a> {
    pub fn new(source: &'a Source, out: Writer<'a>) -> Self {
        Self {
            source,
            out,
            totals: Totals::default(),
            has_begun: false,
            outside: Outside::new(source),
            streams: FxHashMap::default(),
            homes: BTreeMap::new(),
            live: FxHashMap::default(),
            live_bytes: 0,
            vacant_slots: BinaryHeap::new(),
            reserved: 0,
            graph_pools: 0,
            released: None,
            is_retrying: false,
            new_segment: None,
            lowest_and_highest: None,
            has_news: true,
            told: [0; 3],
        }
    }

    #[inline]
    pub fn visit(&mut self, Visit { event, time, ledger, stacks }: Visit<'_>) -> ControlFlow<()> {
        if self.outside.is_stale() {
            self.note_other_requests(ledger);
        }
        match event {
            None if self.has_begun => {
                self.totals.was_cut = true;
                return ControlFlow::Break(());
            }
            None if self.source.resumes_at.is_none_or(|start| time >= start) => self.begin(ledger, stacks),
            Some(Event::Reading(reading)) if reading.device == self.source.device => {
                self.outside.measure(reading, ledger);
                self.has_news = true;
                if self.has_begun && self.released.is_none() && !self.is_retrying {
                    self.tell_outside(Step::Outside);
                }
            }
            _ if !self.has_begun => {}
            Some(Event::Tensor(tensor)) if tensor.device == self.source.device => self.allocate(tensor),
            Some(Event::TensorFree { serial }) => self.free(*serial),
            Some(Event::Allocation(allocation)) => self.outside.add(allocation, stacks),
            Some(Event::PoolReserve(_)) => self.outside.expire(),
            Some(Event::Segment(claim)) => self.claim(claim, ledger),
            Some(Event::Free { id }) => self.release(*id, ledger),
            Some(Event::Failure(failure)) => self.refuse(failure, stacks)?,
            _ => {}
        }
        self.out.flow()
    }

    pub fn finish(mut self, ledger: &Ledger) -> (Totals, Writer<'a>) {
        if self.outside.is_stale() {
            self.note_other_requests(ledger);
        }
        (self.totals, self.out)
    }

    fn begin(&mut self, ledger: &Ledger, stacks: &Stacks) {
        self.has_begun = true;
        ledger.allocations.values().for_each(|allocation| self.outside.add(allocation, stacks));
        ledger.segments.values().for_each(|claim| self.claim(claim, ledger));
        self.outside.refresh(ledger);
        let mut tensors: Vec<&Tensor> =
            ledger.tensors.values().filter(|tensor| tensor.device == self.source.device).collect();
        tensors.sort_by_key(|tensor| tensor.serial);
        let mut requests = Vec::new();
        for tensor in tensors {
            if let Some((pool, size)) = self.request_of(tensor) {
                requests.push(Step::Allocate { slot: self.hold(tensor.serial, size), pool, size });
            }
        }
        self.new_segment = None;
        self.tell_news();
        if self.source.resumes_at.is_some() {
            let slot_of = |serial| self.live.get(&serial).map(|&(slot, _)| slot);
            let pool_of =
                |it: &CacheSegment| Pool::new(self.streams.get(&it.stream).map_or(0, |&n| n), it.small);
            let opening = Opening::of(ledger, self.source.device, requests, slot_of, pool_of);
            self.out.push(Step::Resume(Arc::new(opening)));
        }
    }

    #[inline]
    fn allocate(&mut self, tensor: &Tensor) {
        let request = self.request_of(tensor);
        if self.has_news {
            self.before_request(request);
        }
        let Some((pool, size)) = request else { return };
        let slot = self.hold(tensor.serial, size);
        self.totals.allocations += 1;
        self.totals.inexact += u64::from(tensor.requested.is_none() && tensor.size > SMALLEST_BLOCK);
        self.out.push_allocation(slot, pool, size, tensor.address);
    }

    /// `None` in a graph's private pool, which is not replayed.
    #[inline]
    fn request_of(&self, tensor: &Tensor) -> Option<(Pool, u64)> {
        let home = self.homes.range(..=tensor.address).next_back().map(|(_, home)| home);
        let size = rounded(tensor.requested.unwrap_or(tensor.size));
        home.is_none_or(|home| !home.is_captured)
            .then(|| (Pool::serving(home.map_or(0, |home| home.stream), size), size))
    }

    #[inline]
    fn hold(&mut self, serial: u64, size: u64) -> u32 {
        let slot = self.vacant_slots.pop().map_or(self.live.len() as u32, |Reverse(slot)| slot);
        self.live.insert(serial, (slot, size));
        self.live_bytes = self.live_bytes.saturating_add(size);
        self.note_need(0);
        slot
    }

    #[inline]
    fn free(&mut self, serial: u64) {
        if let Some((slot, size)) = self.live.remove(&serial) {
            self.tell_emptying();
            self.live_bytes = self.live_bytes.saturating_sub(size);
            self.vacant_slots.push(Reverse(slot));
            self.out.push(Step::Free { slot });
        }
    }

    fn claim(&mut self, claim: &Segment, ledger: &Ledger) {
        let Some(memory) = self.segment_on_this_card(claim.id, ledger) else { return };
        let home = Home { size: memory.size, stream: self.stream(claim.stream), is_captured: claim.captured };
        if self.homes.insert(memory.address, home).is_some() {
            return;
        }
        self.outside.adopt(ledger.backing(memory).unwrap_or(memory));
        self.has_news = true;
        if claim.captured {
            self.graph_pools += memory.size;
            return;
        }
        self.reserved += memory.size;
        let address = if memory.kind == Kind::Mapping { memory.range } else { memory.address };
        let (lowest, highest) = self.lowest_and_highest.unwrap_or((address, address));
        self.totals.rise += i64::from(address > highest) - i64::from(address < lowest);
        self.lowest_and_highest = Some((lowest.min(address), highest.max(address)));
        self.new_segment = Some(address);
    }

    fn release(&mut self, id: u64, ledger: &Ledger) {
        self.outside.remove(id);
        let Some(claim) = ledger.segments.get(&id) else { return };
        let Some(memory) = self.segment_on_this_card(id, ledger) else { return };
        let Some(home) = self.homes.remove(&memory.address) else { return };
        if !self.is_retrying {
            let reserved_before = self.reserved + self.graph_pools;
            let released =
                self.released.get_or_insert(Released { reserved_before, stretches: vec![], end: 0 });
            match released.stretches.last_mut() {
                Some((_, size)) if memory.kind == Kind::Mapping && released.end == memory.address => {
                    *size += home.size
                }
                _ => released.stretches.push((Pool::new(home.stream, claim.small), home.size)),
            }
            released.end = memory.address.saturating_add(home.size);
        }
        *(if home.is_captured { &mut self.graph_pools } else { &mut self.reserved }) -= home.size;
        self.has_news = true;
    }

    fn segment_on_this_card<'l>(&self, id: u64, ledger: &'l Ledger) -> Option<&'l Allocation> {
        ledger.allocations.get(&id).filter(|segment| {
            ledger
                .backing(segment)
                .is_some_and(|it| it.kind.is_on_card() && it.device == Some(self.source.device))
        })
    }

    fn refuse(&mut self, failure: &Failure, stacks: &Stacks) -> ControlFlow<()> {
        let identity = |failure: &Failure| (failure.time, failure.layer, failure.size, failure.device);
        let is_last =
            self.source.last_request.as_ref().is_some_and(|last| identity(last) == identity(failure));
        let is_here =
            if is_last { self.source.died_here } else { failure.device == Some(self.source.device) };
        let size = rounded(failure.size.unwrap_or(0));
        if !is_here || !is_out_of_memory(failure) {
        } else if failure.layer == Layer::Torch {
            let pool = Pool::serving(self.stream(failure.stream), size);
            self.before_request(Some((pool, size)));
            if is_last {
                self.note_need(size);
                self.out.push(Step::Fatal);
                self.out.push(Step::Allocate { slot: self.live.len() as u32, pool, size });
            } else {
                self.totals.caught += 1;
                self.out.push(Step::Caught { pool, size });
            }
        } else if is_last {
            let size = size.next_multiple_of(SMALL_SEGMENT);
            self.tell_emptying();
            self.outside.note_refusal(size);
            self.tell_outside(Step::Outside);
            self.told[OUTSIDE] += size;
            self.note_need(0);
            self.out.push(Step::Fatal);
            self.out.push(Step::OtherRequest(self.told[OUTSIDE]));
        } else if is_torch_allocator(stacks, failure.origin.native) {
            self.tell_emptying();
            self.outside.note_refusal(size);
            (self.is_retrying, self.has_news) = (true, true);
        }
        if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    #[cold]
    fn before_request(&mut self, request: Option<(Pool, u64)>) {
        if request.is_some_and(|(pool, size)| self.was_released_for(pool, size)) {
            self.released = None;
        }
        self.tell_emptying();
        self.tell_news();
        if let Some(address) = self.new_segment.take() {
            self.out.push(Step::Segment(address));
        }
        (self.is_retrying, self.has_news) = (false, false);
    }

    /// At its limit PyTorch makes room with no call to the driver, which looks like `empty_cache()`.
    fn was_released_for(&self, pool: Pool, size: u64) -> bool {
        let (Some(released), Some(limit)) = (&self.released, self.source.limit) else { return false };
        let would_have_served =
            |&(of, free): &(Pool, u64)| of == pool && free >= size && self.source.settings.allows(size, free);
        released.reserved_before + segment_size(size) > limit
            && !released.stretches.iter().any(would_have_served)
    }

    fn note_other_requests(&mut self, ledger: &Ledger) {
        self.has_news = true;
        if self.outside.refresh(ledger) && !self.is_retrying {
            self.tell_emptying();
            self.tell_outside(Step::OtherRequest);
        }
    }

    #[inline]
    fn tell_emptying(&mut self) {
        if self.released.take().is_some() {
            self.out.push(Step::EmptyCache);
            if self.graph_pools < self.told[GRAPH_POOLS] {
                self.tell(GRAPH_POOLS, self.graph_pools, Step::GraphPools);
            }
        }
    }

    fn tell_news(&mut self) {
        self.tell_outside(Step::Outside);
        self.tell(GRAPH_POOLS, self.graph_pools, Step::GraphPools);
        self.tell(RESERVED, self.reserved, Step::Reserved);
    }

    fn tell_outside(&mut self, step: fn(u64) -> Step) {
        let bytes = self.outside.beside(self.reserved + self.graph_pools);
        self.tell(OUTSIDE, bytes, step);
    }

    fn tell(&mut self, figure: usize, bytes: u64, step: fn(u64) -> Step) {
        if std::mem::replace(&mut self.told[figure], bytes) != bytes {
            self.out.push(step(bytes));
            self.totals.most_outside = self.totals.most_outside.max(self.told[OUTSIDE]);
            self.totals.most_in_graph_pools = self.totals.most_in_graph_pools.max(self.graph_pools);
            if figure == OUTSIDE {
                self.note_need(0);
            }
        }
    }

    #[inline]
    fn note_need(&mut self, request: u64) {
        let in_cache = self.live_bytes.saturating_add(self.graph_pools + request);
        self.totals.least_limit = self.totals.least_limit.max(in_cache);
        self.totals.least_card = self.totals.least_card.max(in_cache.saturating_add(self.told[OUTSIDE]));
    }

    fn stream(&mut self, handle: Option<u64>) -> usize {
        let next = self.streams.len();
        *self.streams.entry(handle).or_insert(next)
    }
}

/// The places in `told`.
const OUTSIDE: usize = 0;
const GRAPH_POOLS: usize = 1;
const RESERVED: usize = 2;
