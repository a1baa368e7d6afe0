//! What tells one process from every other. The shim records it, and the analyzer compares it
//! with this machine to learn whether the process is still running.

use std::fs;

pub fn host_name() -> Vec<u8> {
    fs::read("/proc/sys/kernel/hostname").map_or_else(|_| b"host".to_vec(), |name| name.trim_ascii().to_vec())
}

/// The boot and the pid namespace: where these are equal, pids mean the same.
pub fn pid_scope() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{} {}", boot.trim(), namespace.display())
}

/// The kernel's start time of `pid`, unless that process has ended.
pub fn start_ticks(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name in brackets may itself hold brackets and spaces.
    let after_name = std::str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let mut fields = after_name.split_whitespace();
    if matches!(fields.next()?, "Z" | "X") {
        return None;
    }
    fields.nth(18)?.parse().ok()
}
