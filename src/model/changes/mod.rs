//! A stretch of a recording as changes that always add up to what is live.
//!
//! What was live when the stretch begins, and whatever came or went in a gap, is restated as changes.

mod block;

use std::io;
use std::ops::ControlFlow;

use vramwhy_format::Reading;

use super::failures::Failures;
use super::process::Position;
use super::{Ledger, Moment, Process, Visit, is_out_of_memory};
use crate::frameworks::is_torch_allocator;
use crate::trace::{Event, Failure, StackId, Stacks, Tensor};
pub use block::{Block, Level};
use block::{Homes, driver, segment};

#[derive(Clone, Copy)]
pub enum Edge {
    /// After the last event at or before this time.
    Time(u64),
    Moment(Moment),
}

impl Edge {
    pub fn time(self) -> u64 {
        match self {
            Self::Time(time) | Self::Moment(Moment { time, .. }) => time,
        }
    }

    fn is_before(self, visit: &Visit<'_>) -> bool {
        match self {
            Self::Time(time) => time < visit.time,
            Self::Moment(moment) => moment.position < visit.position,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Span {
    pub from: Option<Edge>,
    pub to: Option<Edge>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// An out-of-memory error that reached the program.
    OutOfMemory,
    /// PyTorch's allocator was refused, and empties its cache before it gives up.
    Attempt,
    Other,
}

pub enum Change<'a> {
    Alloc(Block),
    Free(Block),
    Failure(&'a Failure, Refusal),
    Reading(Reading),
    Backward(StackId),
    PythonShutdown,
    /// The events since this time are not in the recording.
    Gap(u64),
}

pub struct Step<'a> {
    pub change: Change<'a>,
    pub time: u64,
    /// Whether the change happened at some earlier time.
    pub is_restated: bool,
    /// What is live afterwards; for a restated change, after all of them.
    pub ledger: &'a Ledger,
    pub stacks: &'a Stacks,
}

/// How things stand at the end of a span.
#[derive(Default)]
pub struct Close {
    pub ledger: Ledger,
    /// Those of the last event.
    pub time: u64,
    pub position: Position,
    /// Whether the span ends among missing events, so that `ledger` is of an earlier time.
    pub is_in_gap: bool,
}

struct Walk<F> {
    now: Close,
    homes: Homes,
    failures: Failures,
    last_out_of_memory: Option<Position>,
    last_allocation: u64,
    take: F,
}

impl Process {
    /// Stops at the first error that `take` returns.
    pub fn changes(&mut self, span: Span, take: impl FnMut(Step<'_>) -> io::Result<()>) -> io::Result<Close> {
        let mut walk = Walk {
            now: Close::default(),
            homes: Homes::default(),
            failures: Failures::default(),
            last_out_of_memory: self.failures.last_out_of_memory().map(|failed| failed.moment.position),
            last_allocation: 0,
            take,
        };
        let (mut awaited, mut outcome) = (span.from, Ok(()));
        self.retrace(|visit| {
            if let Some(to) = span.to.filter(|to| to.is_before(&visit)) {
                walk.now.is_in_gap = visit.event.is_none() && to.time() > walk.now.time;
                return ControlFlow::Break(());
            }
            outcome = match awaited.take_if(|from| from.is_before(&visit)) {
                Some(from) => walk.begin(from, &visit).and_then(|()| walk.follow(&visit)),
                None if awaited.is_some() => {
                    walk.pass_over(&visit);
                    Ok(())
                }
                None => walk.follow(&visit),
            };
            (walk.now.time, walk.now.position) = (visit.time, visit.position);
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        outcome?;
        if let Some(from) = awaited {
            walk.restate_all(if walk.now.is_in_gap { walk.now.time } else { from.time() }, &self.stacks)?;
        }
        Ok(walk.now)
    }
}

impl<F: FnMut(Step<'_>) -> io::Result<()>> Walk<F> {
    fn pass_over(&mut self, visit: &Visit<'_>) {
        match visit.event {
            Some(event) => self.now.ledger.apply(event),
            None => self.now.ledger = visit.ledger.clone(),
        }
    }

    fn begin(&mut self, from: Edge, first: &Visit<'_>) -> io::Result<()> {
        if first.event.is_none() && from.time() > self.now.time {
            // What was live in a gap is unknown, so the first that is said is its far side.
            (self.now.ledger, self.now.time) = (Ledger::default(), from.time());
            return Ok(());
        }
        self.now.time = from.time();
        self.restate_all(from.time(), first.stacks)
    }

    fn restate_all(&mut self, time: u64, stacks: &Stacks) -> io::Result<()> {
        let ledger = std::mem::take(&mut self.now.ledger);
        self.restate(ledger, time, stacks)
    }

    /// Gives the changes that lead from what has been said so far to `ledger`.
    fn restate(&mut self, ledger: Ledger, time: u64, stacks: &Stacks) -> io::Result<()> {
        let before = std::mem::replace(&mut self.now.ledger, ledger);
        let gone = self.blocks_only_in(&before, &self.now.ledger);
        let segments = self.now.ledger.segments.keys().filter_map(|&id| segment(&self.now.ledger, id));
        self.homes = Homes::default();
        segments.for_each(|it| self.homes.add(&it));
        let new = self.blocks_only_in(&self.now.ledger, &before);
        self.last_allocation =
            self.now.ledger.allocations.keys().fold(self.last_allocation, |last, &id| last.max(id));
        let changes = gone.into_iter().rev().map(Change::Free).chain(new.into_iter().map(Change::Alloc));
        changes.into_iter().try_for_each(|change| self.say(change, time, true, stacks))
    }

    /// Each comes after what it lies in.
    fn blocks_only_in(&self, ledger: &Ledger, other: &Ledger) -> Vec<Block> {
        let allocations = ledger.allocations.values().filter(|it| !other.allocations.contains_key(&it.id));
        let segments = ledger.segments.keys().filter(|id| !other.segments.contains_key(id));
        let mut tensors: Vec<&Tensor> =
            ledger.tensors.values().filter(|it| !other.tensors.contains_key(&it.serial)).collect();
        tensors.sort_by_key(|tensor| tensor.serial);
        allocations
            .filter_map(driver)
            .chain(segments.filter_map(|&id| segment(ledger, id)))
            .chain(tensors.into_iter().map(|tensor| self.homes.tensor(tensor)))
            .collect()
    }

    fn follow(&mut self, visit: &Visit<'_>) -> io::Result<()> {
        let Visit { time, ledger: before, stacks, .. } = *visit;
        let Some(event) = visit.event else {
            if visit.position.chunk > 0 || time > 0 {
                self.say(Change::Gap(self.now.time), time, false, stacks)?;
            }
            return self.restate(before.clone(), time, stacks);
        };
        self.now.ledger.apply(event);
        let mut is_restated = false;
        let change = match event {
            Event::Tensor(tensor) => {
                self.failures.note_success(true, tensor.thread, tensor.stack, tensor.size);
                Some(Change::Alloc(self.homes.tensor(tensor)))
            }
            Event::TensorFree { serial } => {
                before.tensors.get(serial).map(|it| Change::Free(self.homes.tensor(it)))
            }
            Event::Allocation(allocation) => {
                // An allocation is written again when freeing it fails.
                is_restated = allocation.id <= self.last_allocation;
                self.last_allocation = self.last_allocation.max(allocation.id);
                self.failures.note_success(
                    false,
                    allocation.thread,
                    allocation.origin.python,
                    allocation.size,
                );
                driver(allocation).map(Change::Alloc)
            }
            Event::Segment(claim) if !before.segments.contains_key(&claim.id) => {
                segment(&self.now.ledger, claim.id).inspect(|it| self.homes.add(it)).map(Change::Alloc)
            }
            Event::Free { id } => {
                if let Some(block) = segment(before, *id) {
                    self.homes.remove(&block);
                    self.say(Change::Free(block), time, false, stacks)?;
                }
                before.allocations.get(id).and_then(driver).map(Change::Free)
            }
            Event::Failure(failure) => Some(Change::Failure(failure, self.refusal(failure, visit))),
            Event::Reading(reading) => Some(Change::Reading(*reading)),
            Event::Backward { stack } => Some(Change::Backward(*stack)),
            Event::PythonShutdown(_) => Some(Change::PythonShutdown),
            _ => None,
        };
        change.map_or(Ok(()), |change| self.say(change, time, is_restated, stacks))
    }

    fn say(&mut self, change: Change<'_>, time: u64, is_restated: bool, stacks: &Stacks) -> io::Result<()> {
        (self.take)(Step { change, time, is_restated, ledger: &self.now.ledger, stacks })
    }

    /// By the same count as the report's.
    fn refusal(&mut self, failure: &Failure, visit: &Visit<'_>) -> Refusal {
        let (counted, for_torch) =
            (self.failures.out_of_memory_count, is_torch_allocator(visit.stacks, failure.origin.native));
        self.failures.add(failure.clone(), Moment::default(), for_torch);
        if self.failures.out_of_memory_count > counted || self.last_out_of_memory == Some(visit.position) {
            Refusal::OutOfMemory
        } else if for_torch && is_out_of_memory(failure) {
            Refusal::Attempt
        } else {
            Refusal::Other
        }
    }
}
