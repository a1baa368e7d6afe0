//! Runs the doctor's child processes: each with a deadline, in a folder that is removed afterwards.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::Receiver;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use vramwhy_format::variable;

use super::probe::{self, ANSWER_PREFIX, Answer, Probe};
use crate::launch::preload_list;
use crate::sys::{self, SignalSet};
use crate::trace::{Chunk, Folder};
use crate::units::{duration, shorten, signal_name};

const POLLING_PERIOD: Duration = Duration::from_millis(5);
/// A process that is stuck inside the driver does not end even when it is killed.
const TIME_TO_DIE: Duration = Duration::from_secs(1);
const LONGEST_OUTPUT: u64 = 1 << 20;
const LONGEST_QUOTE: usize = 240;

#[derive(Debug)]
pub struct Interrupted(pub c_int);

impl std::fmt::Display for Interrupted {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "interrupted by {}", signal_name(self.0 as u32))
    }
}

pub struct Runner {
    scratch: TempDir,
    timeout: Duration,
    signals: Receiver<c_int>,
    original_mask: SignalSet,
}

impl Runner {
    pub fn new(timeout: Duration) -> Result<Self> {
        let interrupts = SignalSet::of(&sys::INTERRUPTS);
        let original_mask = interrupts.block();
        // While SIGCHLD is ignored, the kernel discards how a child ended.
        sys::reset_signal(libc::SIGCHLD);
        let (sender, signals) = crossbeam_channel::unbounded();
        std::thread::spawn(move || while sender.send(interrupts.wait()).is_ok() {});

        let make_in = |parent: &str| tempfile::Builder::new().prefix("vramwhy-doctor-").tempdir_in(parent);
        let scratch = tempfile::TempDir::with_prefix("vramwhy-doctor-")
            .or_else(|error| make_in("/tmp").or_else(|_| make_in("/dev/shm")).map_err(|_| error))
            .context("there is no temporary folder to work in. Set TMPDIR to one")?;
        Ok(Self { scratch, timeout, signals, original_mask })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Where the latest child was recorded, if it had the shim.
    pub fn recording(&self) -> PathBuf {
        self.path("recording")
    }

    /// Runs one of our own probes.
    pub fn probe<T: DeserializeOwned>(&self, probe: &Probe, shim: Option<&Path>) -> Result<Answer<T>> {
        let mut command = Command::new(std::env::current_exe().context("cannot find our own file")?);
        command.arg(probe::SUBCOMMAND).arg(serde_json::to_string(probe)?);
        probe::reserve_driver_name(&mut command, &self.path("driver"))?;
        self.run(command, shim)
    }

    /// Runs `command`, under `shim` if there is one, and reads its answer.
    pub fn run<T: DeserializeOwned>(&self, mut command: Command, shim: Option<&Path>) -> Result<Answer<T>> {
        let _ = fs::remove_dir_all(self.recording());
        // Unless its cache is disabled, the driver makes a folder in the user's home.
        command.env(variable::DIR, self.recording()).env("CUDA_CACHE_DISABLE", "1");
        if let Some(shim) = shim {
            command.env("LD_PRELOAD", preload_list(shim, std::env::var_os("LD_PRELOAD").as_deref()));
        }
        // Files and not pipes, which a grandchild could hold open for ever.
        let out = tempfile::tempfile_in(self.scratch.path())?;
        let err = tempfile::tempfile_in(self.scratch.path())?;
        command.stdin(Stdio::null()).stdout(out.try_clone()?).stderr(err.try_clone()?).process_group(0);
        self.original_mask.set_as_mask_of(&mut command, None);
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => return Ok(Err(format!("cannot run {}: {error}", command.get_program().display()))),
        };
        let status = self.wait_for(&mut child);
        self.empty_the_spool();
        let Some(status) = status? else {
            let waited = duration(self.timeout.as_secs_f64());
            return Ok(Err(format!("no answer in {waited}. If it is only slow, raise --timeout.")));
        };

        let out = end_of(out)?;
        let answer: Option<Answer<T>> =
            out.lines().rev().find_map(|line| serde_json::from_str(line.split_once(ANSWER_PREFIX)?.1).ok());
        let ending = match (answer, status.signal()) {
            (Some(Err(why)), _) => return Ok(Err(shorten(&why, LONGEST_QUOTE))),
            (Some(Ok(found)), _) if status.success() => return Ok(Ok(found)),
            (_, Some(signal)) => format!("the check was killed by {}", signal_name(signal as u32)),
            _ if status.success() => "the check gave no answer".to_owned(),
            _ => format!("the check exited with status {}", status.code().unwrap_or_default()),
        };
        let last_line =
            end_of(err)?.trim_end().lines().last().map(|line| format!(": {}", shorten(line, LONGEST_QUOTE)));
        Ok(Err(ending + &last_line.unwrap_or_default()))
    }

    /// A child that was killed may have left its open chunk outside our folder.
    fn empty_the_spool(&self) {
        let series = Folder::open(&self.recording()).into_iter().flat_map(|folder| folder.series);
        for last in series.filter_map(|mut series| series.chunks.pop()) {
            let _ = Chunk::collect_from_spool(&self.recording(), &last);
        }
    }

    /// `None` if time ran out.
    fn wait_for(&self, child: &mut Child) -> Result<Option<ExitStatus>> {
        let started = Instant::now();
        let mut signal = None;
        while signal.is_none() && started.elapsed() < self.timeout {
            if let Some(status) = child.try_wait()? {
                return Ok(Some(status));
            }
            signal = self.signals.recv_timeout(POLLING_PERIOD).ok();
        }
        // The child has not been waited for, so the group of that number is still its own.
        let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
        let killed = Instant::now();
        while child.try_wait()?.is_none() && killed.elapsed() < TIME_TO_DIE {
            std::thread::sleep(POLLING_PERIOD);
        }
        signal.map_or(Ok(None), |signal| Err(anyhow!(Interrupted(signal))))
    }
}

fn end_of(mut file: File) -> Result<String> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LONGEST_OUTPUT)))?;
    let mut bytes = Vec::new();
    file.take(LONGEST_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
