//! Where chunks go, and where the open one can safely be mapped.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use vramwhy_format::{ChunkName, variable};

use crate::settings;

pub struct Destination {
    folder: PathBuf,
    name: ChunkName,
    /// A folder on this node for the open chunk, when a mapping in `folder` could fault.
    spool: Option<PathBuf>,
}

fn filesystem(folder: &Path) -> Option<libc::c_long> {
    let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
    let mut about = std::mem::MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the path is a C string, and the answer is read only if it was written.
    unsafe {
        let usable = libc::access(path.as_ptr(), libc::W_OK) == 0
            && libc::statfs(path.as_ptr(), about.as_mut_ptr()) == 0;
        usable.then(|| about.assume_init().f_type)
    }
}

/// Whether a store to reserved blocks always succeeds there. On network and copy-on-write
/// filesystems it may not, and the process would get SIGBUS. On a full btrfs it can hang in the page
/// fault instead, even with copying turned off.
fn is_safe_to_map(filesystem: libc::c_long) -> bool {
    use libc::{EXT4_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC, XFS_SUPER_MAGIC};
    [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC].contains(&filesystem)
}

impl Destination {
    pub fn prepare(folder: &Path, name: ChunkName) -> io::Result<Self> {
        std::fs::create_dir_all(folder).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot make {}: {error}", folder.display()))
        })?;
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
