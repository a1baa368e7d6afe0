//! Starts a command with the shim preloaded, and records how it ended.

mod folders;
mod library;
mod local_process;
mod oom_kills;
mod orphans;
mod proc_status;
mod sampler;
mod sentinel;
mod signals;
mod tasks;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use vramwhy_format::{ChunkName, identity, mask_arguments, variable};

use crate::clock::now_us;
use crate::trace::RunRecord;

pub use folders::{discard_if_empty, large_runs_folder, latest_run, prepare_folder};
pub use library::{install_library, temporary_library};
pub use sampler::{SUBCOMMAND as SAMPLER_SUBCOMMAND, sample_until_input_ends};
pub use sentinel::{SUBCOMMAND as SENTINEL_SUBCOMMAND, run_sentinel};
pub use signals::{Outcome, in_child};
pub use tasks::{Turn, claim_report};

pub fn new_record(command: &[OsString]) -> RunRecord {
    let now_us = now_us();
    RunRecord {
        id: ChunkName::first(&identity::host_name(), std::process::id(), now_us).process,
        command: mask_arguments(command.iter().map(|argument| argument.as_bytes())),
        pid_scope: identity::pid_scope(),
        pid: 0,
        status: None,
        started_us: now_us,
        ended_us: None,
        step: tasks::job_step(),
        host_kills: None,
    }
}

/// Becomes the command, with nothing recorded. Returns only if that cannot be started.
pub fn run_untraced(arguments: &[OsString]) -> io::Error {
    let mut command = Command::new(&arguments[0]);
    command.args(&arguments[1..]);
    signals::replace_self(command)
}

/// Runs `arguments` to its end, and notes its process and its status in `record`.
pub fn run(
    arguments: &[OsString],
    library: &Path,
    folder: &Path,
    find_holders: bool,
    record: &mut RunRecord,
) -> io::Result<ExitStatus> {
    let mut command = Command::new(&arguments[0]);
    command
        .args(&arguments[1..])
        .env("LD_PRELOAD", preload_list(library, std::env::var_os("LD_PRELOAD").as_deref()))
        .env(variable::DIR, folder)
        .env(variable::RUN, &record.id);
    if let Some(step) = &record.step {
        command.env(variable::JOB, &step.name);
    }
    if !find_holders {
        command.env(variable::HOLDERS, "0");
    }
    let kills_before = oom_kills::count();
    let mut sampler = None;
    let status = signals::supervise(command, |pid| {
        sampler = sampler::Sampler::start(folder);
        record.pid = pid;
        // The folder was writable a moment ago, and the job matters more than this note.
        let _ = record.save(folder);
    })?;
    (record.status, record.ended_us) = (Some(status.into()), Some(now_us()));
    record.host_kills =
        oom_kills::count().zip(kills_before).map(|(after, before)| after.saturating_sub(before));
    drop(sampler);
    Ok(status)
}

/// Ours goes last: sanitizers and some allocators insist on being first, and calls that an earlier
/// interposer passes on still reach us.
pub fn preload_list(library: &Path, existing: Option<&OsStr>) -> OsString {
    let existing = existing.unwrap_or_default().as_bytes().split(|byte| b" :".contains(byte));
    let others = existing.filter(|entry| !entry.is_empty() && !entry.ends_with(b"/libvramwhy.so"));
    others.map(OsStr::from_bytes).chain([library.as_os_str()]).collect::<Vec<_>>().join(OsStr::new(":"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_preloads_are_kept_and_ours_is_listed_once() {
        let list =
            |existing: Option<&str>| preload_list(Path::new("/new/libvramwhy.so"), existing.map(OsStr::new));
        assert_eq!(list(None), "/new/libvramwhy.so");
        assert_eq!(list(Some("a.so /old/libvramwhy.so:b.so:")), "a.so:b.so:/new/libvramwhy.so");
    }
}
