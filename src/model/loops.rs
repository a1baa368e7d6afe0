//! Finds the program's own loops (steps, epochs, trials) in the order of its allocations.
//!
//! A line is *visited* by a thread for as long as every allocation of that thread comes from under
//! it. A line that is visited again is in a loop. Lines inside a model, an optimizer or a checkpoint
//! loader are left out, since their loops are over layers and not over time.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{History, Lifetime};
use crate::frameworks::{Activity, Task, is_forward, loops_over_layers};
use crate::trace::{Frame, StackId, Stacks};

/// One loop: the visits to one line, as ranges of [`History::recent`].
pub struct Loop {
    visits: Vec<Range<usize>>,
}

/// One iteration of a loop.
#[derive(Debug, Clone, Copy)]
pub struct Iteration {
    pub first_serial: u64,
    /// Live bytes at its start, and the most that they rose above that.
    pub floor: u64,
    pub rise: u64,
}

impl Loop {
    /// Each iteration begins where memory was lowest between two visits, which is where the program had
    /// let go of the last batch.
    pub fn measure(&self, history: &History) -> Vec<Iteration> {
        let lifetimes = history.recent();
        let mut starts: Vec<usize> = self.visits.first().map(|first| first.start).into_iter().collect();
        starts.extend(self.visits.windows(2).filter_map(|pair| {
            (pair[0].end.min(pair[1].start)..=pair[1].start)
                .take_while(|&index| index < lifetimes.len())
                .min_by_key(|&index| lifetimes[index].live_before)
        }));
        let ends = starts.iter().skip(1).copied().chain([lifetimes.len()]);
        let measure = |(&start, end): (&usize, usize)| {
            let first = lifetimes.get(start)?;
            let floor = first.live_before;
            let peak = lifetimes[start..end].iter().map(Lifetime::live_after).max().unwrap_or(0);
            Some(Iteration { first_serial: first.tensor.serial, floor, rise: peak.saturating_sub(floor) })
        };
        starts.iter().zip(ends).filter_map(measure).collect()
    }

    /// The first serial of each iteration. An iteration that begins with the failed request has `u64::MAX`.
    pub(super) fn first_serials(&self, history: &History) -> Vec<u64> {
        let first = |visit: &Range<usize>| history.recent().get(visit.start);
        self.visits.iter().map(|visit| first(visit).map_or(u64::MAX, |it| it.tensor.serial)).collect()
    }

    /// The tensors that were made during each visit.
    pub fn visits<'a>(&'a self, history: &'a History) -> impl DoubleEndedIterator<Item = &'a [Lifetime]> {
        let recent = history.recent();
        self.visits.iter().map(|visit| &recent[visit.start.min(recent.len())..visit.end.min(recent.len())])
    }

    pub fn iterations(&self) -> usize {
        self.visits.len()
    }
}

pub struct LoopFinder<'a> {
    pub(super) history: &'a History,
    pub(super) stacks: &'a Stacks,
    pub(super) activities: &'a [Activity],
    /// The stack and thread of a request that failed. It visits its lines as any allocation does.
    failed: Option<(StackId, u32)>,
    /// By the innermost line. All the stacks of a model share the line that calls it.
    known: RefCell<FxHashMap<StackId, Rc<[Loop]>>>,
}

/// The function that a thread began in, which tells one kind of thread from another.
fn function_of(frame: &Frame) -> Option<(&str, &str)> {
    if let Frame::Python { file, function, .. } = frame { Some((file, function)) } else { None }
}

impl<'a> LoopFinder<'a> {
    pub fn new(
        history: &'a History,
        stacks: &'a Stacks,
        activities: &'a [Activity],
        failed: Option<(StackId, u32)>,
    ) -> Self {
        Self { history, stacks, activities, failed, known: RefCell::default() }
    }

    /// The lines of `stack` that may be in a loop over time, outermost first.
    fn lines(&self, stack: StackId) -> Vec<StackId> {
        let prefixes = self.stacks.prefixes(stack).into_iter();
        let is_over_time = |frame| !loops_over_layers(frame) && !self.may_hide_layers(frame);
        prefixes.take_while(|(_, frame)| is_over_time(frame)).map(|(id, _)| id).collect()
    }

    /// Only scopes tell one layer from another. Without them, what repeats inside a model may be its layers.
    pub(super) fn may_hide_layers(&self, frame: &Frame) -> bool {
        self.stacks.scopes.are_unrecorded() && is_forward(frame)
    }

    /// The loops around `stack`, outermost first.
    pub fn loops(&self, stack: StackId) -> Rc<[Loop]> {
        let lines = self.lines(stack);
        let around = |&innermost: &StackId| {
            self.known.borrow_mut().entry(innermost).or_insert_with(|| self.loops_around(&lines)).clone()
        };
        let found = lines.last().map(around).filter(|loops| !loops.is_empty());
        found.unwrap_or_else(|| self.loop_by_backward(stack).into_iter().collect())
    }

    fn loops_around(&self, lines: &[StackId]) -> Rc<[Loop]> {
        let outermost = self.stacks.frames(lines[0]).next().and_then(function_of);
        // How many of those lines each stack shares; `None` for one that another kind of thread made.
        let depths = self.stacks.fold_all(None, |outer: &Option<u16>, parent, id, frame| {
            let is_outermost = parent == StackId::default();
            let shared = if is_outermost { (function_of(frame) == outermost).then_some(0) } else { *outer }?;
            Some(shared + u16::from(lines.get(usize::from(shared)) == Some(&id)))
        });

        let mut visits: Vec<Vec<Range<usize>>> = vec![Vec::new(); lines.len()];
        // The visits that each thread has open, as places in each level of `visits`, and where they end so far.
        let mut open = FxHashMap::<u32, (Vec<usize>, usize)>::default();
        // Those of the thread that made the latest tensor are kept at hand.
        let (mut thread, mut places, mut end) = (0, Vec::new(), 0);
        let close = |visits: &mut [Vec<Range<usize>>], places: &[usize], end| {
            visits.iter_mut().zip(places).for_each(|(level, &place)| level[place].end = end);
        };
        for (index, &(other, made_by)) in self.history.order().iter().chain(&self.failed).enumerate() {
            let Some(depth) = depths[other.index()].map(usize::from) else { continue };
            // The autograd engine's thread works for the one that called it.
            if made_by != thread && !self.activities[other.index()].is_in(Task::Backward) {
                close(&mut visits, &places, end);
                let (next_places, next_end) = open.remove(&made_by).unwrap_or_default();
                open.insert(thread, (std::mem::replace(&mut places, next_places), end));
                (thread, end) = (made_by, next_end);
            }
            if depth < places.len() {
                close(&mut visits[depth..], &places[depth..], end);
                places.truncate(depth);
            }
            for level in &mut visits[places.len()..depth] {
                places.push(level.len());
                level.push(index..index);
            }
            end = index + 1;
        }
        close(&mut visits, &places, end);

        let mut most = 1;
        visits.retain(|level| level.len() > std::mem::replace(&mut most, level.len()).max(1));
        visits.into_iter().map(|visits| Loop { visits }).collect()
    }

    /// A training loop whose body is one line never leaves that line, but it calls backward each iteration.
    fn loop_by_backward(&self, stack: StackId) -> Option<Loop> {
        let lifetimes = self.history.recent();
        let made = self.history.recent_places(stack).map(|index| (index, lifetimes[index].tensor.serial));
        let mut visits = Vec::<Range<usize>>::new();
        let mut last_iteration = None;
        let refused = self.failed.filter(|&(failed, _)| failed == stack).map(|_| (lifetimes.len(), u64::MAX));
        for (index, serial) in made.chain(refused) {
            let iteration = Some(self.history.backward_calls_since(serial));
            match visits.last_mut() {
                Some(visit) if last_iteration == iteration => visit.end = index + 1,
                _ => visits.push(index..index + 1),
            }
            last_iteration = iteration;
        }
        (visits.len() > 2).then_some(Loop { visits })
    }

    /// The first serial of each iteration of the innermost loop around `stack`.
    pub(super) fn iteration_serials(&self, stack: StackId) -> Vec<u64> {
        self.loops(stack).last().map(|innermost| innermost.first_serials(self.history)).unwrap_or_default()
    }
}
