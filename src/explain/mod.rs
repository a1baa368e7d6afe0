//! From evidence to sentences and remedies. Nothing here decides what happened.

mod allocator_settings;
mod concurrency;
mod finding;
mod fragmentation;
mod growing_container;
mod holders;
mod killed;
mod library_advice;
mod memory_limit;
mod native_leak;
mod not_memory;
mod other_library;
mod other_process;
mod outlier_request;
mod rate;
mod reference_cycle;
mod retained_graph;
mod stale_object;
mod stranded_cache;
mod wording;
mod working_set;
mod wrong_gpu;

pub use finding::Finding;

use crate::diagnose::{Diagnosis, Evidence, Outcome, diagnose};
pub use crate::diagnose::{Kind, Question, Severity};
use crate::model::Job;
use crate::trace::Lookup;
use crate::units::{duration, seconds};
use wording::Wording;

/// The findings of every process, the verdict first.
pub fn findings(job: &mut Job, lookup: &mut Lookup, question: Question) -> Vec<Finding> {
    diagnose(job, lookup, question).into_iter().map(explain).collect()
}

pub fn explain(diagnosis: Diagnosis) -> Finding {
    let mut words = of_evidence(&diagnosis);
    rate::forecast(&mut words, &diagnosis);
    if let Some(error) = diagnosis.error.filter(|error| error.is_cause) {
        let when = duration(seconds(error.time));
        match error.outcome {
            Outcome::Fatal => {}
            Outcome::Abandoned => {
                words.say(format!("The error came at {when}, and did not end the process."))
            }
            Outcome::Resumed => {
                words.say(format!("The error came at {when}, and the program caught it and went on."))
            }
        }
        if error.outcome == Outcome::Resumed && diagnosis.severity != Severity::Cause {
            words.title = format!("an out-of-memory error was caught: {}", words.title);
        }
        if diagnosis.severity == Severity::Note {
            words.fix = format!("None, if the program is meant to catch this error. {}", words.fix);
            // The program may well finish with any setting, so none is said not to help.
            (words.advice, words.would_not_help) = (Vec::new(), Vec::new());
        } else {
            allocator_settings::advise(&mut words, &diagnosis);
        }
    }
    Finding {
        kind: diagnosis.kind(),
        severity: diagnosis.severity,
        title: words.title,
        summary: words.summary.join(" "),
        fix: words.fix,
        advice: (!words.advice.is_empty()).then(|| words.advice.join(" ")),
        would_not_help: words.would_not_help,
        bytes: diagnosis.bytes,
        bytes_per_step: diagnosis.rate.map(|rate| rate.bytes_per_step),
        steps_left: diagnosis.forecast.map(|forecast| forecast.steps_left),
        bytes_per_hour: diagnosis.rate.and_then(|rate| rate.bytes_per_hour),
        seconds_left: diagnosis.forecast.and_then(|forecast| forecast.seconds_left),
        pid: diagnosis.pid,
        rank: diagnosis.rank,
        device: diagnosis.device,
        holders: diagnosis.holders.iter().map(|holder| holder.path.to_string()).collect(),
        culprit_sites: diagnosis.culprit_sites,
        is_out_of_memory: diagnosis.error.is_some(),
        sites: diagnosis.sites,
        neighbours: match diagnosis.evidence {
            Evidence::OtherProcess(others) => others.neighbours,
            Evidence::WrongGpu(ranks) => ranks.strays,
            _ => Vec::new(),
        },
    }
}

fn of_evidence(diagnosis: &Diagnosis) -> Wording {
    match &diagnosis.evidence {
        Evidence::RetainedGraph(it) => retained_graph::words(diagnosis, it),
        Evidence::Appended(it) => growing_container::appended(diagnosis, it),
        Evidence::Enlarged(it) => growing_container::enlarged(diagnosis, it),
        Evidence::StaleObject(it) => stale_object::words(diagnosis, it),
        Evidence::ReferenceCycle(it) => reference_cycle::words(diagnosis, it),
        Evidence::WorkingSet(it) => working_set::words(diagnosis, it),
        Evidence::Concurrency(it) => concurrency::words(diagnosis, it),
        Evidence::OutlierStep(it) => outlier_request::step(diagnosis, it),
        Evidence::OutlierRequest(it) => outlier_request::request(diagnosis, it),
        Evidence::Fragmentation(it) => fragmentation::words(diagnosis, it),
        Evidence::StrandedCache(it) => stranded_cache::words(diagnosis, it),
        Evidence::MemoryLimit(it) => memory_limit::words(diagnosis, it),
        Evidence::OtherProcess(it) => other_process::words(diagnosis, it),
        Evidence::WrongGpu(it) => wrong_gpu::ranks(diagnosis, it),
        Evidence::ThreadOnFirstGpu(it) => wrong_gpu::thread(diagnosis, it),
        Evidence::OtherLibrary(it) => other_library::words(diagnosis, it),
        Evidence::NativeLeak(it) => native_leak::words(diagnosis, it),
        Evidence::Killed(it) => killed::words(diagnosis, it),
        Evidence::NotMemory(it) => not_memory::words(diagnosis, it),
    }
}
