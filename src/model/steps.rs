//! Finds the program's own loops (steps, epochs, trials) in the order of its allocations.
//!
//! A line is *visited* for as long as every allocation comes from under it. A line that is visited
//! again is in a loop. Lines inside a model, an optimizer or a checkpoint loader are left out,
//! since their loops are over layers and not over time.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{History, Life};
use crate::trace::{Frame, StackId, Stacks, Tensor};

/// Where a loop's period is unknown, blocks this many tensors apart are of different steps.
const ASSUMED_PERIOD: u64 = 2000;

fn loops_over_layers(frame: &Frame) -> bool {
    const FILES: [&str; 7] = [
        "/torch/nn/modules/",
        "/torch/optim/",
        "/torch/serialization.py",
        "/torch/_tensor.py",
        "/torch/autograd/",
        "/safetensors/",
        "/copy.py",
    ];
    match frame {
        Frame::Python { file, function, .. } => {
            &**function == "forward" || FILES.iter().any(|part| file.contains(part))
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

/// How the live blocks of one stack are spread over time.
#[derive(Debug, Clone)]
pub struct Repetition {
    pub stack: StackId,
    /// Oldest first.
    pub blocks: Vec<Tensor>,
    pub bytes: u64,
    /// How many turns of its innermost loop made them; `None` if no loop is seen around it.
    pub turns: Option<u64>,
    /// How many of them were made before the line's latest visit.
    pub superseded: usize,
}

impl Repetition {
    pub fn first_serial(&self) -> u64 {
        self.blocks[0].serial
    }

    pub fn last_serial(&self) -> u64 {
        self.blocks[self.blocks.len() - 1].serial
    }

    /// With no loop in view, as when its body is one line, each block stands for a turn.
    pub fn steps(&self) -> u64 {
        self.turns.filter(|&turns| turns > 1).unwrap_or(self.blocks.len() as u64)
    }

    /// Whether another block is about due, at the pace so far.
    pub fn is_ongoing(&self, now: u64) -> bool {
        let pace = (self.last_serial() - self.first_serial()) / self.steps().saturating_sub(1).max(1);
        now.saturating_sub(self.last_serial()) <= 3 * pace + 3
    }
}

pub struct Rhythm<'a> {
    history: &'a History,
    stacks: &'a Stacks,
    /// The stack of a request that failed. It visits its lines as any allocation does.
    failed: Option<StackId>,
}

impl<'a> Rhythm<'a> {
    pub fn new(history: &'a History, stacks: &'a Stacks, failed: Option<StackId>) -> Self {
        Self { history, stacks, failed }
    }

    /// The loops around `stack`, outermost first.
    pub fn loops(&self, stack: StackId) -> Vec<Loop> {
        let prefixes = self.stacks.prefixes(stack);
        let lines: Vec<StackId> =
            prefixes.iter().take_while(|(_, frame)| !loops_over_layers(frame)).map(|(id, _)| *id).collect();
        let outermost_function = |frame: Option<&Frame>| match frame {
            Some(Frame::Python { file, function, .. }) => Some((file.clone(), function.clone())),
            _ => None,
        };
        let thread = outermost_function(prefixes.first().map(|(_, frame)| *frame));
        // How many of those lines a stack shares; `None` for one that another kind of thread made.
        let mut depths = FxHashMap::<StackId, Option<usize>>::default();
        let mut depth_of = |other: StackId| {
            *depths.entry(other).or_insert_with(|| {
                let theirs = self.stacks.prefixes(other);
                let shared = theirs.iter().zip(&lines).take_while(|((id, _), line)| id == *line).count();
                (outermost_function(theirs.first().map(|(_, frame)| *frame)) == thread).then_some(shared)
            })
        };

        let mut visits: Vec<Vec<Range<usize>>> = vec![Vec::new(); lines.len()];
        let (mut open, mut end) = (0, 0);
        let order = self.history.recent().iter().map(|life| life.tensor.stack).chain(self.failed);
        for (index, depth) in order.enumerate().filter_map(|(index, other)| Some((index, depth_of(other)?))) {
            visits
                .iter_mut()
                .take(open)
                .skip(depth)
                .filter_map(|level| level.last_mut())
                .for_each(|visit| visit.end = end);
            visits.iter_mut().take(depth).skip(open).for_each(|level| level.push(index..index));
            (open, end) = (depth, index + 1);
        }
        visits.iter_mut().take(open).filter_map(|level| level.last_mut()).for_each(|visit| visit.end = end);

        let mut most = 1;
        visits.retain(|level| level.len() > std::mem::replace(&mut most, level.len()).max(1));
        if visits.is_empty() {
            return self.loop_by_backward(stack).into_iter().collect();
        }
        visits.into_iter().map(|visits| Loop { visits }).collect()
    }

    /// A training loop whose body is one line never leaves that line, but it calls backward each turn.
    fn loop_by_backward(&self, stack: StackId) -> Option<Loop> {
        let lives = self.history.recent().iter().map(|life| (life.tensor.stack, life.tensor.serial));
        let order = lives.chain(self.failed.map(|failed| (failed, u64::MAX))).enumerate();
        let (mut visits, mut last_turn) = (Vec::<Range<usize>>::new(), None);
        for (index, (_, serial)) in order.filter(|(_, (other, _))| *other == stack) {
            let turn = Some(self.history.backward_calls_since(serial));
            match visits.last_mut().filter(|_| last_turn == turn) {
                Some(visit) => visit.end = index + 1,
                None => visits.push(index..index + 1),
            }
            last_turn = turn;
        }
        (visits.len() > 2).then_some(Loop { visits })
    }

    /// Groups `blocks` by stack, and describes the `most` largest groups.
    pub fn repetitions(&self, blocks: impl Iterator<Item = Tensor>, most: usize) -> Vec<Repetition> {
        let mut by_stack = FxHashMap::<StackId, Vec<Tensor>>::default();
        blocks.for_each(|block| by_stack.entry(block.stack).or_default().push(block));
        let mut groups: Vec<_> = by_stack
            .into_iter()
            .map(|(stack, blocks)| (blocks.iter().map(|it| it.size).sum::<u64>(), stack, blocks))
            .collect();
        groups.sort_by_key(|&(bytes, stack, _)| (std::cmp::Reverse(bytes), stack));
        groups
            .into_iter()
            .take(most)
            .map(|(bytes, stack, blocks)| self.repetition(stack, blocks, bytes))
            .collect()
    }

    fn repetition(&self, stack: StackId, mut blocks: Vec<Tensor>, bytes: u64) -> Repetition {
        blocks.sort_by_key(|block| block.serial);
        let lives = self.history.recent();
        let serial_at = |index: usize| lives.get(index).map_or(u64::MAX, |life: &Life| life.tensor.serial);
        let starts: Vec<u64> = self
            .loops(stack)
            .pop()
            .iter()
            .flat_map(|it| &it.visits)
            .map(|visit| serial_at(visit.start))
            .collect();
        let period = match starts[..] {
            [first, .., last] if last != u64::MAX => (last - first) / (starts.len() as u64 - 1),
            _ => ASSUMED_PERIOD,
        };
        let visit_of = |serial| starts.partition_point(|&start| start <= serial);
        let are_apart = |pair: &&[Tensor]| match pair[0].serial < serial_at(0) {
            true => pair[1].serial - pair[0].serial > period / 2,
            false => visit_of(pair[0].serial) != visit_of(pair[1].serial),
        };
        let turns = 1 + blocks.windows(2).filter(are_apart).count() as u64;
        let superseded =
            starts.last().map_or(0, |&latest| blocks.partition_point(|block| block.serial < latest));
        Repetition {
            stack,
            bytes,
            turns: (turns > 1 || !starts.is_empty()).then_some(turns),
            superseded,
            blocks,
        }
    }
}
