//! The evidence about one device at one moment, which every rule draws on.

use std::cell::RefCell;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::Finding;
use crate::model::{
    Breakdown, Failed, History, Holder, Holders, Names, Neighbour, Process, Repetition, Rhythm, Role, Site,
};
use crate::trace::{Frame, Origin, StackId, Tensor};

/// How many of the largest stacks are examined for growth.
const STACKS_EXAMINED: usize = 40;

/// A request that was refused.
pub struct Refusal<'a> {
    pub failed: &'a Failed,
    pub breakdown: &'a Breakdown,
    /// 0 where the call names no size.
    pub request: u64,
    pub free: u64,
    pub by_torch: bool,
    pub neighbours: &'a [Neighbour],
}

impl Refusal<'_> {
    pub fn shortfall(&self) -> u64 {
        self.request.saturating_sub(self.free).max(1)
    }

    pub fn origin(&self) -> &Origin {
        &self.failed.failure.origin
    }
}

pub struct Scene<'a> {
    pub process: &'a Process,
    pub names: Names<'a>,
    pub device: u32,
    /// The memory that the program had to work with: the card, or a limit set below it.
    pub budget: u64,
    pub history: &'a History,
    pub holders: Option<&'a Holders>,
    /// The live tensors, oldest first.
    pub tensors: Vec<Tensor>,
    /// The serial of the last tensor by this moment.
    pub now: u64,
    pub refusal: Option<Refusal<'a>>,
    /// The tensors that an earlier rule has explained.
    pub explained: RefCell<FxHashSet<u64>>,
}

pub fn bytes_of(blocks: &[Tensor]) -> u64 {
    blocks.iter().map(|block| block.size).sum()
}

impl Scene<'_> {
    pub fn share(&self, bytes: u64) -> f64 {
        bytes as f64 / self.budget.max(1) as f64
    }

    pub fn rhythm(&self) -> Rhythm<'_> {
        let failed =
            self.refusal.as_ref().filter(|refusal| refusal.by_torch).map(|refusal| refusal.origin().python);
        Rhythm::new(self.history, &self.process.stacks, failed)
    }

    /// The live tensors that no rule has explained yet, and that pass `test`.
    pub fn unexplained(&self, test: impl Fn(&Tensor) -> bool) -> Vec<Tensor> {
        let explained = self.explained.borrow();
        self.tensors
            .iter()
            .filter(|block| !explained.contains(&block.serial) && test(block))
            .copied()
            .collect()
    }

    pub fn repetitions(&self, blocks: &[Tensor]) -> Vec<Repetition> {
        self.rhythm().repetitions(blocks.iter().copied(), STACKS_EXAMINED)
    }

    /// What the census says of a block. Without one, the answer is no.
    pub fn is(&self, test: fn(&Holders, u64) -> bool, block: &Tensor) -> bool {
        self.holders.is_some_and(|holders| test(holders, block.serial))
    }

    pub fn role(&self, block: &Tensor) -> Option<Role> {
        self.holders?.role(block.serial)
    }

    pub fn is_model_state(&self, block: &Tensor) -> bool {
        matches!(self.role(block), Some(Role::Weight | Role::Gradient | Role::OptimizerState))
    }

    /// Whether any frame of `stack` is in a file whose path holds `part`.
    pub fn passes_through(&self, stack: StackId, part: &str) -> bool {
        self.process
            .stacks
            .frames(stack)
            .any(|frame| matches!(frame, Frame::Python { file, .. } if file.contains(part)))
    }

    pub fn is_inside(&self, stack: StackId, prefix: &str) -> bool {
        self.process
            .stacks
            .frames(stack)
            .any(|frame| matches!(frame, Frame::Python { function, .. } if function.starts_with(prefix)))
    }

    /// Whether the program made and freed other tensors between two moments, as it does when it
    /// computes, and not when it builds a model or loads a file.
    pub fn worked_between(&self, first: u64, last: u64) -> bool {
        let begins_before_history =
            self.history.recent().first().is_some_and(|life| life.tensor.serial > first);
        begins_before_history
            || self
                .history
                .between(first, last)
                .iter()
                .any(|life| life.freed.is_some_and(|freed| freed < last))
    }

    /// What to call a turn of the loop that has been running since `serial`.
    pub fn step_word(&self, serial: u64) -> &'static str {
        if self.history.backward_calls_since(serial) > 1 { "step" } else { "iteration" }
    }

    /// Gives `finding` the lines that made the most of these bytes, then the failure's, then callers.
    pub fn locate(&self, finding: &mut Finding, origins: impl IntoIterator<Item = (Origin, u64)>) {
        let mut by_origin = BTreeMap::<Origin, u64>::new();
        origins.into_iter().for_each(|(origin, bytes)| *by_origin.entry(origin).or_default() += bytes);
        let mut by_line = BTreeMap::<Site, (u64, u64, Vec<Site>)>::new();
        for (origin, bytes) in by_origin {
            let mut lines = self.names.own_lines(&origin).into_iter();
            let Some(line) = lines.next() else { continue };
            let (sum, largest, callers) = by_line.entry(line).or_default();
            *sum += bytes;
            if bytes >= *largest {
                (*largest, *callers) = (bytes, lines.collect());
            }
        }
        let mut lines: Vec<_> = by_line.into_iter().collect();
        lines.sort_by_key(|(_, (bytes, ..))| std::cmp::Reverse(*bytes));
        let most = lines.first().map_or(0, |(_, (bytes, ..))| *bytes);
        finding.add_sites(
            lines.iter().take(3).filter(|(_, (bytes, ..))| *bytes >= most / 8).map(|(line, _)| line.clone()),
        );
        finding.culprit_sites = finding.sites.len();
        let failing =
            self.refusal.as_ref().map(|refusal| self.names.own_lines(refusal.origin())).unwrap_or_default();
        finding.add_sites(failing.first().cloned());
        finding.add_sites(
            lines.into_iter().take(1).flat_map(|(_, (.., callers))| callers).chain(failing).take(6),
        );
    }

    /// Gives `finding` the lines and the holders of `blocks`.
    pub fn describe(&self, finding: &mut Finding, blocks: &[Tensor]) -> Vec<Holder> {
        self.locate(finding, blocks.iter().map(|block| (block.origin(), block.size)));
        let holders = self.holders.map(|holders| holders.of(blocks)).unwrap_or_default();
        finding.set_holders(&holders);
        holders
    }

    /// As [`Self::describe`], for blocks that are the fault, and that no later rule should count again.
    pub fn blame(&self, finding: &mut Finding, blocks: &[Tensor]) -> Vec<Holder> {
        self.explained.borrow_mut().extend(blocks.iter().map(|block| block.serial));
        finding.since = blocks.iter().map(|block| block.serial).min();
        self.describe(finding, blocks)
    }
}
