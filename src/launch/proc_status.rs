//! What /proc says about a process's signals. A set of signals has a bit for each.

use std::ffi::c_int;

pub fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

pub fn pending_signals(pid: u32) -> Option<u64> {
    u64::from_str_radix(&field(pid, "ShdPnd:")?, 16).ok()
}

pub fn ignored_signals(pid: u32) -> Option<u64> {
    u64::from_str_radix(&field(pid, "SigIgn:")?, 16).ok()
}

/// By a signal, and not by a debugger.
pub fn is_stopped(pid: u32) -> bool {
    field(pid, "State:").is_some_and(|state| state.starts_with('T'))
}

fn field(pid: u32, name: &str) -> Option<String> {
    // The process's name is in it too, and need not be UTF-8.
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}
