//! Several threads or coroutines that each hold one piece of the same work.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::working_set;
use crate::diagnose::{Diagnosis, Refusal, RuleContext};
use crate::frameworks::{Container, Task};
use crate::model::Worker;
use crate::trace::{Origin, Tensor, bytes_of};

#[derive(Debug)]
pub struct Concurrency {
    /// Beside the one that was refused.
    pub others: u64,
    pub are_threads: bool,
}

pub fn find(context: &RuleContext<'_>, refusal: &Refusal<'_>) -> Result<Diagnosis> {
    let holders = context.holders.context("there is no census")?;
    let mut by_worker = BTreeMap::<Worker, Vec<Tensor>>::new();
    for block in context.unexplained(|block| !context.is_model_state(block)) {
        if let Some(worker) = holders.worker(block.serial) {
            by_worker.entry(worker).or_default().push(block);
        }
    }
    // Two workers do the same work if they pass through the same function of the program's.
    let functions =
        |origin: &Origin| context.names.own_lines(origin).into_iter().map(|site| (site.file, site.function));
    let failing: Vec<_> = functions(refusal.origin()).collect();
    let refused_thread = context.refused_thread(refusal);
    by_worker.retain(|worker, blocks| {
        let is_refused =
            matches!(worker, Worker::Thread(_)) && blocks.iter().any(|block| block.thread == refused_thread);
        let largest = blocks.iter().max_by_key(|block| block.size);
        !is_refused
            && largest.is_some_and(|block| {
                !context.activity(block.stack).is_in(Task::Backward)
                    && !context.is_in_container(block, Container::Queue)
                    && functions(&block.origin()).any(|it| failing.contains(&it))
            })
    });
    ensure!(!by_worker.is_empty(), "no other thread or coroutine holds tensors of the same work");

    let are_threads = by_worker.keys().any(|worker| matches!(worker, Worker::Thread(_)));
    let evidence = Concurrency { others: by_worker.len() as u64, are_threads };
    let blocks: Vec<Tensor> = by_worker.into_values().flatten().collect();
    Ok(context.blame(Diagnosis::new(working_set::KIND, evidence, bytes_of(&blocks)), &blocks))
}
