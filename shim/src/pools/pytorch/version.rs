//! PyTorch's version, on which its choice between equal free blocks depends.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use vramwhy_format::fact;

use super::ALLOCATOR_LIBRARY;
use crate::{loader, recorder};

/// No function gives it, so it is read from `torch/version.py`, above the allocator's library.
pub fn record() {
    if let Some(version) = read() {
        recorder::record(|recorder| recorder.fact(fact::TORCH, version.as_bytes()));
    }
}

fn read() -> Option<String> {
    // Nothing may be allocated while the loader's list is searched.
    let mut library = Vec::with_capacity(libc::PATH_MAX as usize);
    loader::find(|object| {
        let path = object.path().to_bytes();
        if object.soname() != Some(ALLOCATOR_LIBRARY) || path.len() > library.capacity() {
            return None;
        }
        library.extend_from_slice(path);
        Some(())
    })?;
    let package = Path::new(OsStr::from_bytes(&library)).parent()?.parent()?;
    let source = std::fs::read_to_string(package.join("version.py")).ok()?;
    let quoted = source.lines().find_map(|line| line.strip_prefix("__version__ = "))?;
    Some(quoted.trim_matches(['\'', '"']).to_owned())
}
