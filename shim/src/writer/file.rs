//! File operations that cannot hurt the program.
//!
//! No descriptor is kept between calls: the program may close it, and get the number for a file of
//! its own. Opening and writing do not allocate, since they also run inside `_exit`.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct NamedFile {
    path: CString,
    /// Device and inode. Another file may have taken the name.
    identity: (u64, u64),
}

fn open(path: &CString, flags: libc::c_int) -> io::Result<File> {
    // SAFETY: the path is a C string.
    match unsafe {
        libc::open(path.as_ptr(), flags | libc::O_RDWR | libc::O_CLOEXEC | libc::O_NOFOLLOW, 0o600)
    } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and ours alone.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

fn remove(path: &CString) {
    // SAFETY: the path is a C string.
    unsafe { libc::unlink(path.as_ptr()) };
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl NamedFile {
    /// The file gets its name only once it holds all of `start`, since a kill can cut a write short.
    pub fn create(path: PathBuf, start: &[u8]) -> io::Result<(Self, File)> {
        let draft = CString::new(
            path.with_extension(vramwhy_format::file_name::DRAFT_EXTENSION).into_os_string().into_vec(),
        )?;
        let path = CString::new(path.into_os_string().into_vec())?;
        let file = open(&draft, libc::O_CREAT | libc::O_EXCL).map_err(|error| explain(&path, error))?;
        forbid_copy_on_write(&file);
        let finish = || {
            write_at(&file, start, 0)?;
            let identity = identity(&file)?;
            // SAFETY: both paths are C strings.
            match unsafe { libc::rename(draft.as_ptr(), path.as_ptr()) } {
                0 => Ok(identity),
                _ => Err(io::Error::last_os_error()),
            }
        };
        let identity = finish().map_err(|error| {
            remove(&draft);
            explain(&path, error)
        })?;
        Ok((Self { path, identity }, file))
    }

    pub fn open(&self) -> io::Result<File> {
        let file = open(&self.path, 0)?;
        if identity(&file)? == self.identity { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    pub fn remove(&self) {
        remove(&self.path);
    }

    pub fn explain(&self, error: io::Error) -> io::Error {
        explain(&self.path, error)
    }
}

fn explain(path: &CString, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {}: {error}", path.to_string_lossy()))
}

/// The size past which a write would kill the process with SIGXFSZ.
pub fn size_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur as usize
}

fn check_size(size: usize) -> io::Result<()> {
    if size <= size_limit() { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EFBIG)) }
}

pub fn write_at(file: &File, bytes: &[u8], offset: usize) -> io::Result<()> {
    check_size(offset + bytes.len())?;
    file.write_all_at(bytes, offset as u64)
}

/// Returns where they end, which is after all that other processes have appended so far.
pub fn append_zeros(path: &Path, count: usize) -> io::Result<u64> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let append = || {
        let mut file = open(&path, libc::O_CREAT | libc::O_APPEND)?;
        check_size(file.metadata()?.len() as usize + count)?;
        file.write_all(&vec![0; count])?;
        file.stream_position()
    };
    append().map_err(|error| explain(&path, error))
}

/// Describes the filesystem of a folder that we may write in.
pub fn filesystem(folder: &Path) -> Option<libc::statfs> {
    let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
    let mut about = std::mem::MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the path is a C string, and the answer is read only if it was written.
    unsafe {
        let usable = libc::access(path.as_ptr(), libc::W_OK) == 0
            && libc::statfs(path.as_ptr(), about.as_mut_ptr()) == 0;
        if usable { Some(about.assume_init()) } else { None }
    }
}

/// In bytes. `None` where the filesystem has no size, as ramfs has none.
pub fn free_space(folder: &Path) -> Option<u64> {
    let about = filesystem(folder)?;
    if about.f_blocks == 0 {
        return None;
    }
    Some(about.f_bavail.saturating_mul(about.f_frsize as u64))
}

/// A chunk that is cut to a short ledger still takes a whole block.
pub fn size_on_disk(len: usize) -> u64 {
    const BLOCK: usize = 4096;
    len.next_multiple_of(BLOCK) as u64
}

/// Takes the disk blocks now. A store to a hole in a mapped file raises SIGBUS on a full disk.
pub fn reserve(file: &File, size: usize) -> io::Result<()> {
    check_size(size)?;
    loop {
        // SAFETY: the descriptor is open.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, size as libc::off_t) } {
            0 => return Ok(()),
            libc::EINTR => continue,
            error => return Err(io::Error::from_raw_os_error(error)),
        }
    }
}

/// Asks btrfs, which may lie unseen under an overlay, to overwrite this empty file in place. Others refuse.
fn forbid_copy_on_write(file: &File) {
    const FS_NOCOW_FL: libc::c_int = 0x0080_0000;
    let mut flags: libc::c_int = 0;
    // SAFETY: each request reads or writes one int.
    unsafe {
        if libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETFLAGS, &mut flags) == 0 {
            libc::ioctl(file.as_raw_fd(), libc::FS_IOC_SETFLAGS, &(flags | FS_NOCOW_FL));
        }
    }
}
