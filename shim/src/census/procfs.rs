//! Reads the kernel's text files about this process and its host.

use std::ffi::CStr;
use std::ops::Range;

/// Gives `parse` the first 8 KiB of a file. It allocates nothing, so a signal handler may call it.
pub fn with_text<R>(path: &CStr, parse: impl FnOnce(&str) -> Option<R>) -> Option<R> {
    let mut buffer = [0u8; 8192];
    // SAFETY: the path is a C string, and the buffer is as long as it is said to be.
    let length = unsafe {
        let descriptor = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        if descriptor < 0 {
            return None;
        }
        let length = libc::read(descriptor, buffer.as_mut_ptr().cast(), buffer.len());
        libc::close(descriptor);
        length
    };
    let text = &mut buffer[..usize::try_from(length).ok()?];
    // A process's name may be any bytes.
    text.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
    parse(std::str::from_utf8(text).ok()?)
}

/// The number on the first line that begins with `name`.
pub fn field(path: &CStr, name: &str) -> Option<u64> {
    with_text(path, |text| {
        text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
    })
}

/// As [`field`], for a size that the file gives in KiB.
pub fn bytes(path: &CStr, name: &str) -> Option<u64> {
    field(path, name).map(|kib| kib << 10)
}

pub struct Mapping {
    pub range: Range<u64>,
    pub is_shared: bool,
    pub is_writable: bool,
    pub path: String,
}

pub fn mappings() -> Option<Vec<Mapping>> {
    let parse = |line: &str| {
        let mut words = line.split_ascii_whitespace();
        let (start, end) = words.next()?.split_once('-')?;
        let access = words.next()?;
        Some(Mapping {
            range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
            is_shared: access.contains('s'),
            is_writable: access.contains('w'),
            path: words.nth(3).unwrap_or_default().to_owned(),
        })
    };
    let listing = std::fs::read("/proc/self/maps").ok()?;
    Some(String::from_utf8_lossy(&listing).lines().filter_map(parse).collect())
}
