//! Finds the program's own loops (steps, epochs, trials) in the order of its allocations.
//!
//! A line is *visited* for as long as every allocation comes from under it. A line that is visited
//! again is in a loop. Lines inside a model, an optimizer or a checkpoint loader are left out,
//! since their loops are over layers and not over time.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{BULK_COPIERS, History};
use crate::trace::{Frame, StackId, Stacks};

fn loops_over_layers(frame: &Frame) -> bool {
    const FILES: [&str; 3] = ["/torch/nn/modules/", "/torch/_tensor.py", "/torch/autograd/"];
    match frame {
        Frame::Python { file, function, .. } => {
            &**function == "forward" || FILES.iter().chain(&BULK_COPIERS).any(|part| file.contains(part))
        }
        _ => true,
    }
}

/// One loop: the visits to one line, as ranges of [`History::recent`].
pub struct Loop {
    visits: Vec<Range<usize>>,
}

/// One turn of a loop.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub first_serial: u64,
    /// Live bytes at its start, and the most that they rose above that.
    pub floor: u64,
    pub rise: u64,
}

impl Loop {
    /// Each turn begins where memory was lowest between two visits, which is where the program had
    /// let go of the last batch.
    pub fn steps(&self, history: &History) -> Vec<Step> {
        let lives = history.recent();
        let mut starts: Vec<usize> = self.visits.first().map(|first| first.start).into_iter().collect();
        starts.extend(self.visits.windows(2).filter_map(|pair| {
            (pair[0].end..=pair[1].start)
                .take_while(|&index| index < lives.len())
                .min_by_key(|&index| lives[index].live_before)
        }));
        let ends = starts.iter().skip(1).copied().chain([lives.len()]);
        let turns =
            starts.iter().zip(ends).filter_map(|(&start, end)| Some((lives.get(start)?, &lives[start..end])));
        turns
            .map(|(first, all)| {
                let peak = all.iter().map(|life| life.live_before + life.tensor.size).max().unwrap_or(0);
                Step {
                    first_serial: first.tensor.serial,
                    floor: first.live_before,
                    rise: peak.saturating_sub(first.live_before),
                }
            })
            .collect()
    }

    pub fn turns(&self) -> usize {
        self.visits.len()
    }
}

pub struct Rhythm<'a> {
    pub(super) history: &'a History,
    stacks: &'a Stacks,
    /// The stack of a request that failed. It visits its lines as any allocation does.
    failed: Option<StackId>,
    /// By the innermost line. All the stacks of a model share the line that calls it.
    known: RefCell<FxHashMap<StackId, Rc<[Loop]>>>,
}

/// The function that a thread began in, which tells one kind of thread from another.
fn function_of(frame: &Frame) -> Option<(&str, &str)> {
    if let Frame::Python { file, function, .. } = frame { Some((file, function)) } else { None }
}

impl<'a> Rhythm<'a> {
    pub fn new(history: &'a History, stacks: &'a Stacks, failed: Option<StackId>) -> Self {
        Self { history, stacks, failed, known: RefCell::default() }
    }

    /// The lines of `stack` that may be in a loop over time, outermost first.
    fn lines(&self, stack: StackId) -> Vec<StackId> {
        let prefixes = self.stacks.prefixes(stack).into_iter();
        prefixes.take_while(|(_, frame)| !loops_over_layers(frame)).map(|(id, _)| id).collect()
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
        let thread = self.stacks.frames(lines[0]).next().and_then(function_of);
        // How many of those lines each stack shares; `None` for one that another kind of thread made.
        let depths = self.stacks.fold_all(None, |outer: &Option<u16>, parent, id, frame| {
            let is_outermost = parent == StackId::default();
            let shared = if is_outermost { (function_of(frame) == thread).then_some(0) } else { *outer }?;
            Some(shared + u16::from(lines.get(usize::from(shared)) == Some(&id)))
        });

        let mut visits: Vec<Vec<Range<usize>>> = vec![Vec::new(); lines.len()];
        let close = |levels: &mut [Vec<Range<usize>>], end| {
            levels.iter_mut().filter_map(|level| level.last_mut()).for_each(|visit| visit.end = end)
        };
        let (mut open, mut end) = (0, 0);
        for (index, other) in self.history.order().iter().chain(&self.failed).enumerate() {
            let Some(depth) = depths[other.index()].map(usize::from) else { continue };
            if depth < open {
                close(&mut visits[depth..open], end);
            } else if depth > open {
                visits[open..depth].iter_mut().for_each(|level| level.push(index..index));
            }
            (open, end) = (depth, index + 1);
        }
        close(&mut visits[..open], end);

        let mut most = 1;
        visits.retain(|level| level.len() > std::mem::replace(&mut most, level.len()).max(1));
        visits.into_iter().map(|visits| Loop { visits }).collect()
    }

    /// A training loop whose body is one line never leaves that line, but it calls backward each turn.
    fn loop_by_backward(&self, stack: StackId) -> Option<Loop> {
        let lives = self.history.recent();
        let made = self.history.recent_places(stack).map(|index| (index, lives[index].tensor.serial));
        let (mut visits, mut last_turn) = (Vec::<Range<usize>>::new(), None);
        for (index, serial) in made.chain((self.failed == Some(stack)).then_some((lives.len(), u64::MAX))) {
            let turn = Some(self.history.backward_calls_since(serial));
            match visits.last_mut().filter(|_| last_turn == turn) {
                Some(visit) => visit.end = index + 1,
                None => visits.push(index..index + 1),
            }
            last_turn = turn;
        }
        (visits.len() > 2).then_some(Loop { visits })
    }

    /// The first serial of each turn of the innermost loop around `stack`. A turn that begins with the
    /// failed request has `u64::MAX`.
    pub(super) fn turn_serials(&self, stack: StackId) -> Vec<u64> {
        let serial = |visit: &Range<usize>| {
            self.history.recent().get(visit.start).map_or(u64::MAX, |life| life.tensor.serial)
        };
        self.loops(stack).last().iter().flat_map(|it| &it.visits).map(serial).collect()
    }
}
