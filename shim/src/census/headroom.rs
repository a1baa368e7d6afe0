//! How much more memory the host, and each control group that we are in, can give.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::procfs;

/// Version 1 of control groups writes "no limit" as a number near 2^63.
const NO_LIMIT: u64 = 1 << 60;

struct Group {
    limit: u64,
    used: CString,
    statistics: CString,
    /// The statistic for the page cache that the kernel would drop before it killed anything.
    reclaimable: &'static str,
}

pub struct Headroom {
    groups: Vec<Group>,
}

impl Headroom {
    pub fn find() -> Self {
        let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self { groups: membership.lines().filter_map(limited_groups).flatten().collect() }
    }

    /// It allocates nothing, so a signal handler may call it.
    pub fn bytes(&self) -> u64 {
        let room = |group: &Group| {
            let reclaimable = procfs::field(&group.statistics, group.reclaimable).unwrap_or(0);
            Some(group.limit.saturating_sub(procfs::field(&group.used, "")?.saturating_sub(reclaimable)))
        };
        let on_host = procfs::bytes(c"/proc/meminfo", "MemAvailable:");
        self.groups.iter().filter_map(room).chain(on_host).min().unwrap_or(NO_LIMIT)
    }
}

/// The group that a line of /proc/self/cgroup names and those above it, where they have a limit.
fn limited_groups(line: &str) -> Option<Vec<Group>> {
    let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
    let (root, limit, used, reclaimable) = match controllers {
        "" => ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file "),
        "memory" => (
            "/sys/fs/cgroup/memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file ",
        ),
        _ => return None,
    };
    let read = |folder: &Path| {
        let file = |name: &str| CString::new(folder.join(name).into_os_string().into_vec()).ok();
        let limit = procfs::field(&file(limit)?, "").filter(|&limit| limit < NO_LIMIT)?;
        Some(Group { limit, used: file(used)?, statistics: file("memory.stat")?, reclaimable })
    };
    let own = PathBuf::from(format!("{root}{group}"));
    Some(own.ancestors().take_while(|folder| folder.starts_with(root)).filter_map(read).collect())
}
