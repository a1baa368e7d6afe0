//! What NVML and /proc say about the cards of one node at one instant.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use vramwhy_format::{ChunkName, identity, is_own_name, variable};

use super::command_name;

/// The unit of the times in /proc, on every Linux for x86-64.
const TICK_US: u64 = 10_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sample {
    /// When the queries began and ended, in microseconds of Unix time.
    pub time_us: u64,
    pub until_us: u64,
    pub pid_scope: String,
    pub cards: Vec<CardSample>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CardSample {
    pub uuid: String,
    pub total: Option<u64>,
    pub free: Option<u64>,
    pub tenants: Vec<Tenant>,
}

/// A process on a card. In a container its pid may be the host's, and mean nothing here.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    pub pid: u32,
    pub bytes: Option<u64>,
    /// The process that has that pid here, unless it plainly is not using a GPU.
    pub local: Option<LocalProcess>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LocalProcess {
    pub command: String,
    pub start_ticks: u64,
    pub started_us: u64,
    pub is_same_user: bool,
    /// The id of the `vramwhy run` that it descends from.
    pub run: Option<String>,
}

pub fn now_us() -> u64 {
    jiff::Timestamp::now().as_microsecond() as u64
}

/// The prefix that the files of this node's processes have.
pub fn host_prefix() -> String {
    ChunkName::first(&identity::host_name(), 0, 0).process.trim_end_matches("0-0").to_owned()
}

pub fn samples_file(folder: &Path, is_older: bool) -> PathBuf {
    folder.join(format!("{}{}.gpus.jsonl", host_prefix(), if is_older { "older" } else { "latest" }))
}

pub fn is_samples_file(name: &str) -> bool {
    name.strip_suffix(".gpus.jsonl").is_some_and(is_own_name)
}

impl Tenant {
    /// `before` is what was found for this pid last time, which holds while it is the same process.
    pub fn describe(pid: u32, bytes: Option<u64>, before: Option<&Self>) -> Self {
        let local = identity::start_ticks(pid).and_then(|ticks| {
            let known =
                before.and_then(|before| before.local.clone()).filter(|local| local.start_ticks == ticks);
            known.or_else(|| LocalProcess::read(pid, ticks))
        });
        Self { pid, bytes, local }
    }
}

impl LocalProcess {
    fn read(pid: u32, start_ticks: u64) -> Option<Self> {
        let file = |name: &str| fs::read(format!("/proc/{pid}/{name}"));
        let mentions = |maps: &[u8], name: &[u8]| maps.windows(name.len()).any(|window| window == name);
        // Another user's maps cannot be read, so that one is given the benefit of the doubt.
        if file("maps").is_ok_and(|maps| !mentions(&maps, b"libcuda") && !mentions(&maps, b"nvidia")) {
            return None;
        }
        let command = command_name(&String::from_utf8_lossy(&file("cmdline").ok()?));
        let uptime: f64 = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
        let prefix = format!("{}=", variable::RUN);
        let environment = file("environ").unwrap_or_default();
        let run =
            environment.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(prefix.as_bytes()));
        Some(Self {
            command,
            start_ticks,
            started_us: now_us().saturating_sub((uptime * 1e6) as u64) + start_ticks * TICK_US,
            is_same_user: fs::metadata(format!("/proc/{pid}")).ok()?.uid() == crate::sys::user_id(),
            run: run.map(|id| String::from_utf8_lossy(id).into_owned()),
        })
    }
}
