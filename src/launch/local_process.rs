//! What /proc says about a process that NVML lists on a card.

use std::fs;
use std::os::unix::fs::MetadataExt;

use vramwhy_format::{identity, variable};

use crate::clock::now_us;
use crate::trace::{LocalProcess, command_name};

/// The unit of the times in /proc, on every Linux for x86-64.
const TICK_US: u64 = 10_000;

/// `before` is what was found for this pid last time, which holds while it is the same process.
pub fn describe(pid: u32, before: Option<&LocalProcess>) -> Option<LocalProcess> {
    let start_ticks = identity::start_ticks(pid)?;
    if before.is_some_and(|before| before.start_ticks == start_ticks) {
        return before.cloned();
    }
    let file = |name: &str| fs::read(format!("/proc/{pid}/{name}"));
    let mentions = |maps: &[u8], name: &[u8]| maps.windows(name.len()).any(|window| window == name);
    // Another user's maps cannot be read, so that process is assumed to use a GPU.
    if file("maps").is_ok_and(|maps| !mentions(&maps, b"libcuda") && !mentions(&maps, b"nvidia")) {
        return None;
    }
    let command = command_name(&String::from_utf8_lossy(&file("cmdline").ok()?));
    let uptime: f64 = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    let prefix = format!("{}=", variable::RUN);
    let environment = file("environ").unwrap_or_default();
    let run = environment.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(prefix.as_bytes()));
    Some(LocalProcess {
        command,
        start_ticks,
        started_us: now_us().saturating_sub((uptime * 1e6) as u64) + start_ticks * TICK_US,
        is_same_user: fs::metadata(format!("/proc/{pid}")).ok()?.uid() == nix::unistd::geteuid().as_raw(),
        run: run.map(|id| String::from_utf8_lossy(id).into_owned()),
    })
}
