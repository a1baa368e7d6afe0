//! Reads and writes the small files that lie beside the chunks.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

const LARGEST: u64 = 64 << 20;

pub fn read_side_file(path: &Path) -> io::Result<Vec<u8>> {
    let about = fs::metadata(path)?;
    // Opening a pipe would wait for ever.
    if !about.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    if about.len() > LARGEST {
        return Err(io::Error::other(format!("it is past the limit of {} MiB", LARGEST >> 20)));
    }
    fs::read(path)
}

/// Replaces `path` in one step, with a file that only its owner can read.
pub fn write_privately(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    draft.write_all(content)?;
    draft.persist(path)?;
    Ok(())
}
