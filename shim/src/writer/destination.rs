//! Where chunks go, and where the open one can safely be mapped.

use std::io;
use std::path::{Path, PathBuf};

use vramwhy_format::{ChunkName, HEADER_LEN, hide_from_git, runs_folder_of, variable};

use super::file::{self, filesystem};
use crate::settings;

pub struct Destination {
    folder: PathBuf,
    name: ChunkName,
    /// A folder on this node for the open chunk, when a mapping in `folder` could fault.
    spool: Option<PathBuf>,
}

/// Whether a store to reserved blocks always succeeds there. On network and copy-on-write
/// filesystems it may not, and the process would get SIGBUS. On a full btrfs it can hang in the page
/// fault instead, even with copying turned off.
fn is_safe_to_map(filesystem: libc::statfs) -> bool {
    const LARGEST_PLAIN_BLOCK: i64 = 4096;
    match filesystem.f_type {
        libc::EXT4_SUPER_MAGIC | libc::XFS_SUPER_MAGIC | libc::TMPFS_MAGIC => true,
        // An overlay hides the type of the filesystem that it writes to, but passes on its figures.
        // btrfs counts no inodes, and ZFS gives its record size as the size of a block.
        libc::OVERLAYFS_SUPER_MAGIC => filesystem.f_files > 0 && filesystem.f_bsize <= LARGEST_PLAIN_BLOCK,
        _ => false,
    }
}

impl Destination {
    pub fn prepare(folder: &Path, name: ChunkName) -> io::Result<Self> {
        std::fs::create_dir_all(folder).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot make {}: {error}", folder.display()))
        })?;
        // A write past the limit on file size would kill the process.
        if let Some(runs_folder) = runs_folder_of(folder)
            && file::size_limit() >= HEADER_LEN
        {
            hide_from_git(runs_folder);
        }
        let chosen = settings::path(variable::SPOOL).and_then(|path| std::path::absolute(path).ok());
        let spool = if chosen.is_none() && filesystem(folder).is_none_or(is_safe_to_map) {
            None
        } else {
            let usual = settings::path("TMPDIR").into_iter().chain(["/tmp", "/dev/shm"].map(PathBuf::from));
            let mut candidates = chosen.into_iter().chain(usual);
            let spool =
                candidates.find(|path| path.is_absolute() && filesystem(path).is_some_and(is_safe_to_map));
            let advice = || format!("no local folder for the open chunk; set {} to one", variable::SPOOL);
            Some(spool.ok_or_else(|| io::Error::other(advice()))?)
        };
        Ok(Self { folder: folder.to_owned(), name, spool })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn spool(&self) -> Option<&Path> {
        self.spool.as_deref()
    }

    pub fn path(&self, index: u32) -> PathBuf {
        self.folder.join(self.name.with_index(index).to_string())
    }

    pub fn census_path(&self, number: u32) -> PathBuf {
        self.folder.join(self.name.of_census(number))
    }

    pub fn spool_path(&self, index: u32) -> Option<PathBuf> {
        Some(self.spool()?.join(self.name.with_index(index).in_spool()))
    }
}
