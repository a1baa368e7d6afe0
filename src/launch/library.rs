//! Puts the shim, which this binary carries, where the loader can take it from.
//!
//! Whoever can replace the library can run code in the user's job. So every folder on the way to it
//! is checked, and the path that is handed out has no link in it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use tempfile::TempDir;

use super::folders::{digest, from_environment, in_home};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libvramwhy.so"));
const FILE_NAME: &str = "libvramwhy.so";
/// In a shared folder, this one holds the links to the secret names, and is never opened to others.
const LINKS: &str = "links";
const PRIVATE: u32 = 0o700;
/// Root's job may drop its privileges, and the loader must still reach the library. Others may then
/// pass through the folders, but not list them.
const PASSABLE: u32 = 0o711;
const READABLE: u32 = 0o644;
/// Root uses it when other users cannot enter its home.
const SYSTEM_CACHE: &str = "/var/cache/vramwhy";
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// The path of the shim, written out first if need be.
pub fn install_library() -> Result<PathBuf> {
    in_first_usable_location(|location| {
        location.nearest_usable_folder()?;
        let base = make_private_folder(&location.base)?;
        if location.is_in_shared_folder {
            make_private_folder(&base.join(LINKS))?;
            link_to_secret_name(&location.folder(), &base)?;
        }
        let folder = make_private_folder(&location.folder())?;
        let path = write_in(&folder)?;
        if geteuid().is_root() {
            for (target, mode) in [(&base, PASSABLE), (&folder, PASSABLE), (&path, READABLE)] {
                // It may be there already on a filesystem that is read-only now.
                let _ = fs::set_permissions(target, fs::Permissions::from_mode(mode));
            }
        }
        Ok(path)
    })
}

/// The installed shim if there is one, and otherwise a copy that is removed when this is dropped.
pub struct TemporaryLibrary {
    pub path: PathBuf,
    /// The folder under which [`install_library`] keeps it.
    pub base: PathBuf,
    _copy: Option<TempDir>,
}

pub fn temporary_library() -> Result<TemporaryLibrary> {
    in_first_usable_location(|location| {
        let nearest = location.nearest_usable_folder()?;
        let base = location.base.clone();
        let installed = check_private_folder(&location.folder()).map(|folder| folder.join(FILE_NAME));
        if let Some(path) = installed.ok().filter(|path| is_intact(path)) {
            return Ok(TemporaryLibrary { path, base, _copy: None });
        }
        let copy = temporary_folder("vramwhy-", &nearest)?;
        Ok(TemporaryLibrary { path: write_in(&check_private_folder(copy.path())?)?, base, _copy: Some(copy) })
    })
}

struct Location {
    base: PathBuf,
    is_in_shared_folder: bool,
}

/// In order of preference.
fn locations() -> Vec<Location> {
    let own = |base| Location { base, is_in_shared_folder: false };
    let home = in_home("XDG_CACHE_HOME", ".cache");
    let shared =
        from_environment("TMPDIR").into_iter().chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from));
    let name = format!("vramwhy-{}", geteuid());
    let shared = shared.map(|folder| Location { base: folder.join(&name), is_in_shared_folder: true });
    let avoids_home = geteuid().is_root()
        && from_environment("XDG_CACHE_HOME").is_none()
        && !home.as_deref().and_then(Path::parent).is_some_and(others_can_reach);
    if avoids_home {
        [own(SYSTEM_CACHE.into())].into_iter().chain(shared).chain(home.map(own)).collect()
    } else {
        home.map(own).into_iter().chain(shared).collect()
    }
}

fn in_first_usable_location<T>(attempt: impl Fn(&Location) -> Result<T>) -> Result<T> {
    let mut errors = String::new();
    for location in locations() {
        match attempt(&location) {
            Ok(outcome) => return Ok(outcome),
            Err(error) => errors += &format!("\n  {}: {error:#}.", location.base.display()),
        }
    }
    bail!("there is nowhere to put {FILE_NAME}. Set XDG_CACHE_HOME to a folder of your own.{errors}")
}

fn others_can_reach(folder: &Path) -> bool {
    folder.ancestors().all(|path| path.metadata().is_ok_and(|about| about.mode() & 0o001 != 0))
}

impl Location {
    /// Named by content, so that a running job's children never meet another release's library.
    fn folder(&self) -> PathBuf {
        let parent = if self.is_in_shared_folder { self.base.join(LINKS) } else { self.base.clone() };
        parent.join(format!("{}-{}", env!("CARGO_PKG_VERSION"), digest(LIBRARY)))
    }

    /// Checks as much of the location as exists, so that nothing is made where it would be refused.
    fn nearest_usable_folder(&self) -> Result<PathBuf> {
        let nearest = self.base.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(&self.base);
        if nearest == self.base {
            // Where anyone can make names, a link could lead us to write in a folder of their choice.
            ensure!(!self.is_in_shared_folder || !nearest.is_symlink(), "it is a symbolic link");
            return check_private_folder(nearest);
        }
        ensure_fit_for_preload(self.base.strip_prefix(nearest)?)?;
        check_ancestors(nearest)
    }
}

/// `LD_PRELOAD` travels to other nodes, and outlasts the cleaning of /tmp. Another user could put a
/// library at a path that is missing there, if they could guess it.
fn link_to_secret_name(link: &Path, base: &Path) -> Result<()> {
    if link.exists() {
        return Ok(());
    }
    if link.is_symlink() && !link.exists() {
        // A cleaner has taken the folder and left the link.
        return Ok(DirBuilder::new().recursive(true).mode(PRIVATE).create(fs::read_link(link)?)?);
    }
    let mut secret = temporary_folder("", base)?;
    match std::os::unix::fs::symlink(secret.path(), link) {
        Ok(()) => secret.disable_cleanup(true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

fn temporary_folder(prefix: &str, parent: &Path) -> io::Result<TempDir> {
    let mode = fs::Permissions::from_mode(PRIVATE);
    tempfile::Builder::new().prefix(prefix).rand_bytes(16).permissions(mode).tempdir_in(parent)
}

fn write_in(folder: &Path) -> Result<PathBuf> {
    let path = folder.join(FILE_NAME);
    if !is_intact(&path) {
        // Many ranks may be doing this at once, and none may load half a file.
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(LIBRARY)?;
        draft.as_file().sync_all()?;
        // Nor may one replace a good file: over NFS, a job that has it mapped elsewhere would crash.
        if let Err(refused) = draft.persist_noclobber(&path)
            && !is_intact(&path)
        {
            refused.file.persist(&path)?;
        }
    }
    Ok(path)
}

fn is_intact(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|about| about.is_file() && is_ours_alone(&about))
        && fs::read(path).is_ok_and(|present| present == LIBRARY)
}

fn is_ours_alone(about: &Metadata) -> bool {
    about.uid() == geteuid().as_raw() && about.mode() & WRITABLE_BY_OTHERS == 0
}

fn make_private_folder(folder: &Path) -> Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(folder)?;
    check_private_folder(folder)
}

fn check_private_folder(folder: &Path) -> Result<PathBuf> {
    let folder = check_ancestors(folder)?;
    ensure!(is_ours_alone(&folder.metadata()?), "another user can write in {}", folder.display());
    Ok(folder)
}

/// Returns the folder's real path, if a library under it can be loaded and cannot be swapped.
fn check_ancestors(folder: &Path) -> Result<PathBuf> {
    const STICKY: u32 = 0o1000;
    let folder = folder.canonicalize()?;
    ensure_fit_for_preload(&folder)?;
    let is_noexec = statvfs(&folder).is_ok_and(|about| about.flags().contains(FsFlags::ST_NOEXEC));
    ensure!(!is_noexec, "it is mounted noexec");
    // From the root down, since a folder stays as it was found only if its parent is safe.
    for path in folder.ancestors().collect::<Vec<_>>().into_iter().rev() {
        let about = path.symlink_metadata()?;
        ensure!(about.is_dir(), "{} is not a folder", path.display());
        let others_can_rename = about.mode() & WRITABLE_BY_OTHERS != 0 && about.mode() & STICKY == 0;
        ensure!(is_trusted(about.uid()) && !others_can_rename, "another user can change {}", path.display());
    }
    Ok(folder)
}

fn ensure_fit_for_preload(path: &Path) -> Result<()> {
    let has_special = path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
    ensure!(!has_special, "LD_PRELOAD cannot hold a space, colon or $");
    Ok(())
}

fn is_trusted(owner: u32) -> bool {
    // In a rootless container, the host's root shows as this. Anywhere else it is the user `nobody`.
    const UNMAPPED: u32 = 65_534;
    let is_in_container = || {
        fs::read_to_string("/proc/self/uid_map")
            .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
    };
    owner == 0 || owner == geteuid().as_raw() || (owner == UNMAPPED && is_in_container())
}

/// Ours goes last: sanitizers and some allocators insist on being first, and calls that an earlier
/// interposer passes on still reach us.
pub fn preload_list(library: &Path, existing: Option<&OsStr>) -> OsString {
    let existing = existing.unwrap_or_default().as_bytes().split(|byte| b" :".contains(byte));
    let others = existing.filter(|entry| !entry.is_empty() && !entry.ends_with(b"/libvramwhy.so"));
    others.map(OsStr::from_bytes).chain([library.as_os_str()]).collect::<Vec<_>>().join(OsStr::new(":"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_preloads_are_kept_and_ours_is_listed_once() {
        let list =
            |existing: Option<&str>| preload_list(Path::new("/new/libvramwhy.so"), existing.map(OsStr::new));
        assert_eq!(list(None), "/new/libvramwhy.so");
        assert_eq!(list(Some("a.so /old/libvramwhy.so:b.so:")), "a.so:b.so:/new/libvramwhy.so");
    }
}
