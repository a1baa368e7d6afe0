//! Whether the host can afford a census process, and how much memory it may then cost. Its pages count
//! against the job's own limit, and must not be what gets the job killed.

use std::ops::Range;

use super::headroom::Headroom;
use super::procfs;

const MIB: u64 = 1 << 20;
const SMALLEST_BUDGET: u64 = 128 * MIB;
const USUAL_BUDGET: u64 = 1024 * MIB;
/// The job stands still while the fork copies these.
const MOST_PINNED: u64 = 512 * MIB;
const STRICT_OVERCOMMIT: u64 = 2;

const TOO_LITTLE: &str = "host memory was too short for a fork";

pub struct Budget {
    /// For the pages that the census process writes, and those that it keeps after the job has written them.
    pub bytes: u64,
    pub headroom: Headroom,
    /// The census process ends below this, whoever took the rest. Other ranks may be taking theirs.
    pub least_headroom: u64,
}

impl Budget {
    /// `registered` is the host memory that the driver has pinned for the program. The error is the reason.
    pub fn for_census(registered: &[Range<u64>]) -> Result<Self, String> {
        let status = |name| procfs::bytes(c"/proc/self/status", name).unwrap_or(0);
        let private = private_bytes(registered);
        if private > 0 && !fork_leaves_pinned_pages_in_place() {
            return Err("on this kernel a fork could move host memory that is registered with the GPU".into());
        }
        // The driver's pins are not in VmPin. Those of RDMA and io_uring are.
        let pinned = private + status("VmPin:");
        if pinned > MOST_PINNED {
            return Err(format!(
                "a fork would have copied more than {} MiB of pinned host memory",
                MOST_PINNED / MIB
            ));
        }
        if !can_commit(status("VmData:")) {
            return Err(TOO_LITTLE.into());
        }
        let headroom = Headroom::find();
        let available = headroom.bytes();
        let allowed = (available / 8).max(USUAL_BUDGET).min(available / 2);
        let bytes = allowed.saturating_sub(pinned + status("VmPTE:"));
        if bytes < SMALLEST_BUDGET {
            return Err(TOO_LITTLE.into());
        }
        Ok(Self { bytes, headroom, least_headroom: (available / 2).min(8 * USUAL_BUDGET) })
    }
}

/// A fork leaves shared pages alone, such as those of NCCL's shared-memory transport.
fn private_bytes(ranges: &[Range<u64>]) -> u64 {
    if ranges.is_empty() {
        return 0;
    }
    let mut shared = procfs::mappings().unwrap_or_default();
    shared.retain(|mapping| mapping.is_shared);
    let private = |range: &Range<u64>| {
        let overlaps = shared
            .iter()
            .map(|it| it.range.end.min(range.end).saturating_sub(it.range.start.max(range.start)));
        (range.end - range.start).saturating_sub(overlaps.sum())
    };
    ranges.iter().map(private).sum()
}

/// Otherwise the job's next write moves it to a copy of the page, and the GPU goes on using the old one.
fn fork_leaves_pinned_pages_in_place() -> bool {
    procfs::with_text(c"/proc/sys/kernel/osrelease", copies_pinned_pages) == Some(true)
}

/// Linux copies them for the child from 5.9. WSL's driver does not pin them in that way.
fn copies_pinned_pages(release: &str) -> Option<bool> {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(str::parse::<u32>);
    let version = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    Some(version >= (5, 9) && !release.to_lowercase().contains("microsoft"))
}

/// With strict accounting a fork is charged for all that it might copy, and the job's own
/// allocations could then be refused.
fn can_commit(bytes: u64) -> bool {
    if procfs::field(c"/proc/sys/vm/overcommit_memory", "") != Some(STRICT_OVERCOMMIT) {
        return true;
    }
    let host = |name| procfs::bytes(c"/proc/meminfo", name).unwrap_or(0);
    bytes <= host("CommitLimit:").saturating_sub(host("Committed_AS:")) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_kernels_and_wsl_are_known_to_move_pinned_pages() {
        for (release, copies) in [
            ("4.18.0-553.el8_10.x86_64\n", false),
            ("5.8.18\n", false),
            ("5.9.0\n", true),
            ("5.15.0-91-generic\n", true),
            ("6.6.87.2-microsoft-standard-WSL2\n", false),
        ] {
            assert_eq!(copies_pinned_pages(release), Some(copies), "{release}");
        }
    }
}
