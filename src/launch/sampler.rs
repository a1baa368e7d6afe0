//! Asks NVML who else is on the cards, from a process of its own.
//!
//! NVML can hang inside the driver, where no thread can be cancelled. A process can be abandoned.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::{Device, Nvml};
use vramwhy_format::{file_name, identity};

use super::local_process;
use crate::clock::now_us;
use crate::sys;
use crate::trace::{CardSample, GpuProcess, Sample};

/// The subcommand that runs [`sample_until_input_ends`]. It is not for users.
pub const SUBCOMMAND: &str = "internal-sample";
const PERIOD: Duration = Duration::from_millis(100);
/// Where NVML is slow, it is left alone for this many times as long as it took.
const PAUSE_FACTOR: u32 = 20;
const TIME_FOR_LAST_SAMPLE: Duration = Duration::from_millis(500);
/// The samples of a node are kept in two files of this size, the older replaced in turn.
const LARGEST_FILE: u64 = 2 << 20;
/// Nor is either larger than one part in this many of the free space.
const PARTS_OF_FREE_SPACE: u64 = 400;
/// An unchanged sample is written again after this long, to show that it still held.
const LONGEST_SILENCE_US: u64 = 1_000_000;

pub struct Sampler(Child);

impl Sampler {
    pub fn start(folder: &Path) -> Option<Self> {
        let mut command = Command::new(std::env::current_exe().ok()?);
        command.arg(SUBCOMMAND).arg(std::path::absolute(folder).ok()?).env_remove("LD_PRELOAD");
        // It holds none of the job's pipes, and Ctrl-C does not reach it.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        command.spawn().ok().map(Self)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let deadline = Instant::now() + TIME_FOR_LAST_SAMPLE;
        while matches!(self.0.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.0.kill();
    }
}

pub fn sample_until_input_ends(folder: &Path) -> anyhow::Result<()> {
    let (ended, has_ended) = crossbeam_channel::unbounded::<()>();
    std::thread::spawn(move || {
        let _ = io::stdin().read(&mut [0]);
        drop(ended);
        // For when NVML hangs after `vramwhy run` has been killed.
        std::thread::sleep(10 * TIME_FOR_LAST_SAMPLE);
        std::process::exit(1);
    });
    let keeps_running = |pause| has_ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);

    // With a launcher for each task, one at a time samples the node.
    let host = identity::host_name();
    let path = folder.join(file_name::latest_samples(&host));
    let lock = create(&folder.join(file_name::sampler_lock(&host)))?;
    while matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
        if !keeps_running(PERIOD) {
            return Ok(());
        }
    }
    let nvml = Nvml::init()?;
    let mut last = None::<Sample>;
    let mut is_last = false;
    loop {
        let began = Instant::now();
        let sample = take(&nvml, last.as_ref());
        let has_changed =
            |last: &Sample| last.cards != sample.cards || sample.time_us > last.time_us + LONGEST_SILENCE_US;
        if is_last || last.as_ref().is_none_or(has_changed) {
            let largest = LARGEST_FILE.min(sys::free_space(folder) / PARTS_OF_FREE_SPACE);
            if fs::metadata(&path).is_ok_and(|about| about.len() > largest) {
                fs::rename(&path, folder.join(file_name::older_samples(&host)))?;
            }
            create(&path)?.write_all(&[serde_json::to_vec(&sample)?, b"\n".into()].concat())?;
            last = Some(sample);
        }
        if is_last {
            return Ok(());
        }
        is_last = !keeps_running(PERIOD.max(began.elapsed() * PAUSE_FACTOR));
    }
}

fn create(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

fn take(nvml: &Nvml, last: Option<&Sample>) -> Sample {
    let time_us = now_us();
    let devices = (0..nvml.device_count().unwrap_or(0)).filter_map(|index| nvml.device_by_index(index).ok());
    let cards = devices.filter_map(|device| card(&device, last)).collect();
    Sample { time_us, until_us: now_us(), pid_scope: identity::pid_scope(), cards }
}

fn card(device: &Device<'_>, last: Option<&Sample>) -> Option<CardSample> {
    // Some 535 drivers fill the third version's entries at the wrong stride.
    let compute =
        device.running_compute_processes_v2().or_else(|_| device.running_compute_processes()).ok()?;
    let graphics = device.running_graphics_processes_v2().unwrap_or_default();
    let mut processes = Vec::<GpuProcess>::new();
    for process in compute.into_iter().chain(graphics) {
        if processes.iter().all(|listed| listed.pid != process.pid) {
            // A size of 0 is how some drivers in containers say "unknown".
            let bytes = match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes @ 1..) => Some(bytes),
                _ => None,
            };
            let last_cards = last.iter().flat_map(|last| &last.cards);
            let before = last_cards.flat_map(|card| &card.processes).find(|it| it.pid == process.pid);
            let local = local_process::describe(process.pid, before.and_then(|it| it.local.as_ref()));
            processes.push(GpuProcess { pid: process.pid, bytes, local });
        }
    }
    let memory = device.memory_info().ok();
    Some(CardSample {
        uuid: device.uuid().ok()?,
        total: memory.as_ref().map(|it| it.total),
        free: memory.map(|it| it.free),
        processes,
    })
}
