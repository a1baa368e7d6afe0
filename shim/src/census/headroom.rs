//! How much host memory a snapshot may copy. Its pages count against the job's own limit, and must
//! not be what gets the job killed.

use std::fs;
use std::path::{Path, PathBuf};

const LEAST: u64 = 128 << 20;
const MOST: u64 = 1 << 30;

/// `None` if there is too little.
pub fn budget() -> Option<u64> {
    let available = field(Path::new("/proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let headroom = membership.lines().filter_map(in_control_group).chain(available).min().unwrap_or(u64::MAX);
    Some((headroom / 2).min(MOST)).filter(|&budget| budget >= LEAST)
}

fn field(file: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// The least room in the group that a line of /proc/self/cgroup names, and in those above it.
fn in_control_group(line: &str) -> Option<u64> {
    let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
    let (root, limit, used, cache) = match controllers {
        "" => ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file "),
        "memory" => (
            "/sys/fs/cgroup/memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file ",
        ),
        _ => return None,
    };
    let room = |folder: &Path| {
        let reclaimable = field(&folder.join("memory.stat"), cache).unwrap_or(0);
        Some(
            field(&folder.join(limit), "")?
                .saturating_sub(field(&folder.join(used), "")?.saturating_sub(reclaimable)),
        )
    };
    PathBuf::from(format!("{root}{group}"))
        .ancestors()
        .take_while(|folder| folder.starts_with(root))
        .filter_map(room)
        .min()
}
