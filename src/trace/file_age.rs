//! Tells whether a file on this machine is still the one that a process read.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// When `path` last came to lead to other content, or later, in microseconds of Unix time.
///
/// `mv`, `cp -p` and `rsync` keep a file's old time of modification, so this is the time of its inode.
pub fn last_change_us(path: &Path) -> Option<u64> {
    let file_time_us = inode_time_us(&path.metadata().ok()?);
    let mut latest = file_time_us;
    // A link on the way, such as `current`, may have been pointed elsewhere, or a folder replaced.
    let real_path = path.canonicalize().ok()?;
    let steps = path.ancestors().chain(real_path.ancestors());
    for step in steps.filter_map(|step| step.symlink_metadata().ok()) {
        if step.is_symlink() || may_have_been_renamed(&step, file_time_us) {
            latest = latest.max(inode_time_us(&step));
        }
    }
    Some(latest)
}

/// A new entry in a folder sets both of its times, and a rename only that of its inode.
fn may_have_been_renamed(folder: &Metadata, file_time_us: u64) -> bool {
    // A container's overlay makes a folder anew, with its old files, at the first write beneath it.
    let file_time = UNIX_EPOCH + Duration::from_micros(file_time_us.saturating_add(1));
    let is_copy = folder.created().is_ok_and(|created| created > file_time);
    !is_copy && (folder.ctime(), folder.ctime_nsec()) != (folder.mtime(), folder.mtime_nsec())
}

fn inode_time_us(about: &Metadata) -> u64 {
    (about.ctime().max(0) as u64).saturating_mul(1_000_000).saturating_add(about.ctime_nsec() as u64 / 1000)
}
