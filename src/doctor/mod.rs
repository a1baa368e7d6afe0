//! Says what this machine supports, and proves it by tracing small programs.
//!
//! A driver can hang or crash whoever calls it. So each question is put to a process of its own.

mod checklist;
mod hardware;
mod lab;
mod probe;
mod proofs;
mod recording;

use std::time::Duration;

use anyhow::Result;

use checklist::{Checklist, Status};
use lab::{Interrupted, Lab};
use probe::Question;
pub use probe::{SUBCOMMAND as PROBE_SUBCOMMAND, answer};

use crate::launch::borrow_library;
use crate::sys;

/// Gives `show` each line as soon as it is known. Returns whether no check failed.
pub fn examine(patience: Duration, show: &mut dyn FnMut(&str) -> Result<()>) -> Result<bool> {
    let outcome = Lab::open(patience).and_then(|lab| check_everything(&lab, Checklist::new(show)));
    if let Err(error) = &outcome
        && let Some(Interrupted(signal)) = error.downcast_ref()
    {
        // Only now, with our files removed.
        sys::die_of(*signal);
    }
    outcome
}

fn check_everything(lab: &Lab, mut list: Checklist<'_>) -> Result<bool> {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let system =
        format!("vramwhy {}, glibc {}, Linux {kernel}", env!("CARGO_PKG_VERSION"), sys::glibc_version());
    list.add(Status::Works, "System", &system)?;

    let library = borrow_library();
    let loads = match &library {
        Ok(library) => {
            lab.ask::<()>(lab.probe(&Question::IsShimLoaded)?, Some(&library.path))?.map(|_| library)
        }
        Err(error) => Err(format!("{error:#}")),
    };
    match &loads {
        Ok(library) => list.add(
            Status::Works,
            "Library",
            &format!("loads; `run` keeps it in {}", library.base.display()),
        )?,
        Err(why) => list.add(Status::Failed, "Library", why)?,
    }

    let survey = hardware::survey(lab, &mut list)?;
    let subject =
        loads.ok().zip(survey.test_gpu).map(|(library, gpu)| proofs::Subject { library: &library.path, gpu });
    let proven = match subject {
        Some(subject) => proofs::trace_driver(lab, subject, &mut list)?.then_some(subject),
        None => None,
    };
    proofs::trace_python(lab, proven, &mut list)?;

    let conclusion = match list.worst() {
        Status::Failed => "A check failed. The first line marked FAIL is the place to start.",
        _ if survey.gpu_count == 0 => {
            "There is no GPU to use here, so nothing was traced. vramwhy can still read runs that were \
             recorded on other machines."
        }
        _ if proven.is_none() => "Tracing was not tested.",
        Status::Limited => "Tracing works, with the limits above. Next: vramwhy run -- COMMAND",
        _ => "Tracing works. Next: vramwhy run -- COMMAND",
    };
    list.conclude(conclusion)
}
