//! Says what this machine supports, and proves it by tracing small programs.
//!
//! A driver can hang or crash whoever calls it. So each probe runs in a process of its own.

mod checklist;
mod hardware;
mod probe;
mod recording;
mod runner;
mod self_test;

use std::time::Duration;

use anyhow::Result;

use checklist::{Checklist, Status};
use probe::Probe;
pub use probe::{SUBCOMMAND as PROBE_SUBCOMMAND, answer};
use runner::{Interrupted, Runner};

use crate::launch::temporary_library;
use crate::sys;

/// Prints each line as soon as it is known. Returns whether no check failed.
pub fn check_machine(timeout: Duration) -> Result<bool> {
    let outcome = Runner::new(timeout).and_then(|runner| check_everything(&runner, Checklist::default()));
    if let Err(error) = &outcome
        && let Some(Interrupted(signal)) = error.downcast_ref()
    {
        // The runner has been dropped by now, so its folder is gone.
        sys::die_of(*signal);
    }
    outcome
}

fn check_everything(runner: &Runner, mut list: Checklist) -> Result<bool> {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let system =
        format!("vramwhy {}, glibc {}, Linux {kernel}", env!("CARGO_PKG_VERSION"), sys::glibc_version());
    list.add(Status::Works, "System", &system)?;

    let library = temporary_library();
    let loads = match &library {
        Ok(library) => runner.probe::<()>(&Probe::IsShimLoaded, Some(&library.path))?.map(|_| library),
        Err(error) => Err(format!("{error:#}")),
    };
    match &loads {
        Ok(it) => {
            list.add(Status::Works, "Library", &format!("loads; `run` keeps it in {}", it.base.display()))?
        }
        Err(why) => list.add(Status::Failed, "Library", why)?,
    }

    let hardware = hardware::check(runner, &mut list)?;
    let mut working = None;
    if let (Ok(library), Some(gpu)) = (loads, hardware.test_gpu) {
        let target = self_test::Target { library: &library.path, gpu };
        if self_test::trace_driver(runner, target, &mut list)? {
            working = Some(target);
        }
    }
    self_test::trace_python(runner, working, &mut list)?;

    let conclusion = match list.worst {
        Status::Failed => "A check failed. The first line marked FAIL is the place to start.",
        _ if hardware.gpu_count == 0 => {
            "There is no GPU to use here, so nothing was traced. vramwhy can still read runs that were \
             recorded on other machines."
        }
        _ if working.is_none() => "Tracing was not tested.",
        Status::Limited => "Tracing works, with the limits above. Next: vramwhy run -- COMMAND",
        _ => "Tracing works. Next: vramwhy run -- COMMAND",
    };
    list.conclude(conclusion)
}
