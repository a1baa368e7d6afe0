//! The reasons that finding nothing in a recording may not mean that there was nothing to find.

use std::collections::BTreeSet;

use vramwhy_format::fact;

use crate::model::{Device, Ending, Job, Process};
use crate::report::{exit_of, page};
use crate::trace::RunRecord;
use crate::units::{process_name, ranges};

const UNFINISHED: &str = "so it may not have done all its work";

pub fn reasons(job: &Job, chosen: &[&Process], is_whole_job: bool) -> Vec<String> {
    let mut reasons = job.problems.clone();
    if chosen.is_empty() {
        reasons.push("No process was recorded using CUDA.".to_owned());
    }
    let is_relevant = |id: &str| is_whole_job || chosen.iter().any(|process| process.run() == id);
    for run in job.runs.iter().filter(|run| !run.succeeded() && is_relevant(&run.id)) {
        let ending = exit_of(run.status.map_or(Ending::Unknown, Ending::from), None).description;
        reasons.push(format!("`{}` {ending}, {UNFINISHED}.", page::command(&run.command)));
    }
    if is_whole_job {
        reasons.extend(missing_ranks(chosen));
    }
    reasons.extend(chosen.iter().flat_map(|process| of_process(process, job)));
    reasons
}

fn missing_ranks(processes: &[&Process]) -> Option<String> {
    let sizes =
        processes.iter().filter_map(|process| process.settings.get("WORLD_SIZE")?.trim().parse().ok());
    let ranks: BTreeSet<u32> = processes.iter().filter_map(|process| process.rank()).collect();
    let world: usize = sizes.max().filter(|&world| (1..world).contains(&ranks.len()))?;
    Some(format!(
        "WORLD_SIZE is {world}, and only these ranks were recorded: {}. Copy in the others' files, or \
         judge one with --rank.",
        ranges(ranks.into_iter())
    ))
}

fn of_process(process: &Process, job: &Job) -> Vec<String> {
    let mut reasons: Vec<String> = process.losses.iter().map(|loss| format!("{loss}.")).collect();
    let who = process_name(process.rank(), process.identity.pid);
    if process.is_snapshot() {
        if process.number(fact::SNAPSHOT) != Some(0) {
            reasons.push(format!("The trace of {who} contradicts itself."));
        } else if !process.has_events() {
            reasons.push(format!("There is no trace in {who}, so it shows only one moment."));
        }
        return reasons;
    }
    if let Some(reason) = &process.stopped {
        reasons.push(format!("The recording of {who} stopped early: {reason}."));
    } else if process.ending == Ending::Running {
        reasons.push(format!("The process ({who}) is still running."));
    } else if process.lacks_tail || (process.unreached_spool.is_some() && process.exit_status.is_none()) {
        reasons.push(format!("The last events of {who} are missing."));
    } else if has_unexplained_end(process, job) {
        let ending = exit_of(process.ending, process.exception.as_ref()).description;
        reasons.push(format!("The process ({who}) {ending}, {UNFINISHED}."));
    }
    let is_unsized = |device: &Device| device.total().is_none() && device.peak().bytes > 0;
    if process.devices.values().any(is_unsized) {
        reasons.push(format!("The size of a GPU of {who} is unknown, so its growth cannot be weighed."));
    }
    reasons
}

/// The status of the whole command is not enough: `python train.py | tee log` succeeds regardless.
fn has_unexplained_end(process: &Process, job: &Job) -> bool {
    let run = job.runs.iter().find(|run| run.id == process.run());
    let is_its_restart =
        |other: &Process| other.rank() == process.rank() && other.place.attempt > process.place.attempt;
    match process.ending {
        // A command that failed is among the reasons already.
        _ if run.is_some_and(|run| !run.succeeded()) || job.processes.iter().any(is_its_restart) => false,
        // Worker pools end their workers by signals when all has gone well.
        Ending::Vanished | Ending::Unknown => !is_worker(process, run, job),
        ending => ending.is_failure(),
    }
}

/// Whether it is the child of a recorded process, a fork of the command, or was started by Python's
/// `multiprocessing`.
fn is_worker(process: &Process, run: Option<&RunRecord>, job: &Job) -> bool {
    let who = &process.identity;
    let is_parent =
        |other: &Process| (other.identity.pid, &other.identity.pid_scope) == (who.parent_pid, &who.pid_scope);
    job.processes.iter().any(is_parent)
        || run.is_some_and(|run| {
            // A script's own command line begins with its interpreter.
            who.command.ends_with(&run.command)
                || who.command.iter().any(|word| word.contains("from multiprocessing."))
        })
}
