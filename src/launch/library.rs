//! Puts the shim, which this binary carries, where the loader can take it from.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::folders::{digest, from_environment, in_home};
use crate::sys;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libvramwhy.so"));

/// The path of the shim, written out first if need be.
pub fn install_library() -> Result<PathBuf> {
    let shared =
        from_environment("TMPDIR").into_iter().chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from));
    let candidates = in_home("XDG_CACHE_HOME", ".cache")
        .into_iter()
        .chain(shared.map(|folder| folder.join(format!("vramwhy-{}", sys::user_id()))));
    let mut refusals = String::new();
    for folder in candidates {
        match install_in(&folder) {
            Ok(path) => return Ok(path),
            Err(error) => refusals += &format!("\n  {}: {error:#}", folder.display()),
        }
    }
    bail!("there is nowhere to put libvramwhy.so. Set XDG_CACHE_HOME to a folder of your own.{refusals}")
}

fn install_in(base: &Path) -> Result<PathBuf> {
    // Named by content, so that a running job's children never meet another release's library.
    let folder = base.join(format!("{}-{}", env!("CARGO_PKG_VERSION"), digest(LIBRARY)));
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let folder = folder.canonicalize()?;
    let is_separator = |byte: &u8| b" :$".contains(byte);
    ensure!(
        !folder.as_os_str().as_bytes().iter().any(is_separator),
        "LD_PRELOAD cannot hold a space, colon or $"
    );
    ensure!(!sys::forbids_execution(&folder), "it is mounted noexec");
    folder.ancestors().try_for_each(ensure_only_we_can_change)?;

    ensure!(fs::metadata(&folder)?.uid() == sys::user_id(), "it belongs to another user");

    let path = folder.join("libvramwhy.so");
    if !fs::read(&path).is_ok_and(|present| present == LIBRARY) {
        // Many ranks may be doing this at once, and none may load half a file.
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(LIBRARY)?;
        draft.persist(&path)?;
    }
    Ok(path)
}

/// Whoever can replace the library can run code in the user's job.
fn ensure_only_we_can_change(folder: &Path) -> Result<()> {
    const STICKY: u32 = 0o1000;
    let about = fs::metadata(folder).with_context(|| folder.display().to_string())?;
    // In a rootless container, the host's root shows as this.
    const UNMAPPED: u32 = 65_534;
    let has_trusted_owner = [0, UNMAPPED, sys::user_id()].contains(&about.uid());
    let others_can_rename = about.mode() & 0o022 != 0 && about.mode() & STICKY == 0;
    ensure!(has_trusted_owner && !others_can_rename, "another user can change {}", folder.display());
    Ok(())
}
