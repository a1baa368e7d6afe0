//! How much of each card each process uses, in the file that SIMGPU_STATE names.
//!
//! A process owns one row of the table while it holds a lock on the file's byte of the same number. The
//! lock belongs to an open file that only the process's mapping keeps alive, and that mapping is not
//! inherited. So the lock ends exactly when the process dies or execs, whatever it does to its descriptors.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crate::cards::MAX_CARDS;
use crate::settings::SETTINGS;

const MAX_PROCESSES: usize = 256;

#[repr(C)]
struct Row {
    /// Zero in a vacant row.
    pid: AtomicU32,
    bytes: [AtomicUsize; MAX_CARDS],
}

impl Row {
    fn reset(&self, pid: u32) {
        self.bytes.iter().for_each(|bytes| bytes.store(0, SeqCst));
        self.pid.store(pid, SeqCst);
    }
}

#[repr(C)]
pub struct Table {
    rows_ever_used: AtomicUsize,
    rows: [Row; MAX_PROCESSES],
}

impl Table {
    /// A view that takes no row.
    pub fn observe() -> io::Result<&'static Table> {
        Table::map(open_state()?.as_ref())
    }

    fn map(file: Option<&File>) -> io::Result<&'static Table> {
        let (flags, descriptor) = match file {
            Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1),
        };
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no existing mapping is touched.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), size_of::<Table>(), access, flags, descriptor, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the mapping is never unmapped, and a table is only atomics, valid with any contents.
        Ok(unsafe { &*start.cast() })
    }

    fn rows(&self) -> &[Row] {
        &self.rows[..self.rows_ever_used.load(SeqCst).min(MAX_PROCESSES)]
    }

    fn sum(&self, card: usize) -> usize {
        self.rows().iter().map(|row| row.bytes[card].load(SeqCst)).sum()
    }

    /// The pid and bytes of each living process that uses the card.
    pub fn processes(&self, card: usize) -> Vec<(u32, usize)> {
        self.vacate_dead_rows();
        let all = self.rows().iter().map(|row| (row.pid.load(SeqCst), row.bytes[card].load(SeqCst)));
        all.filter(|&(_, bytes)| bytes > 0).collect()
    }

    pub fn used(&self, card: usize) -> usize {
        self.vacate_dead_rows();
        self.sum(card).min(SETTINGS.card_bytes)
    }

    fn vacate_dead_rows(&self) {
        let Some(path) = &SETTINGS.state_file else { return };
        let Ok(file) = File::options().write(true).open(path) else { return };
        for (number, row) in self.rows().iter().enumerate() {
            if row.pid.load(SeqCst) != 0 && set_lock(&file, number, libc::F_WRLCK) {
                row.reset(0);
                set_lock(&file, number, libc::F_UNLCK);
            }
        }
    }
}

/// This process's row. It must not be used after a fork.
pub struct Account {
    table: &'static Table,
    row: &'static Row,
}

impl Account {
    pub fn open() -> io::Result<Account> {
        let file = open_state()?;
        let table = Table::map(file.as_ref())?;
        // SAFETY: the range is the table's own mapping, and the advice affects only children.
        unsafe {
            libc::madvise(
                std::ptr::from_ref(table).cast_mut().cast(),
                size_of::<Table>(),
                libc::MADV_DONTFORK,
            )
        };
        let number = (0..MAX_PROCESSES)
            .find(|&number| file.as_ref().is_none_or(|file| set_lock(file, number, libc::F_WRLCK)))
            .ok_or_else(|| io::Error::other("too many processes"))?;
        let row = &table.rows[number];
        row.reset(std::process::id());
        table.rows_ever_used.fetch_max(number + 1, SeqCst);
        Ok(Account { table, row })
    }

    /// Takes the bytes if the card has room.
    pub fn charge(&self, card: usize, bytes: usize) -> bool {
        self.try_charge(card, bytes) || {
            self.table.vacate_dead_rows();
            self.try_charge(card, bytes)
        }
    }

    fn try_charge(&self, card: usize, bytes: usize) -> bool {
        let limit = SETTINGS.card_bytes + SETTINGS.spill_bytes;
        if self.table.sum(card).saturating_add(bytes) > limit {
            return false;
        }
        self.row.bytes[card].fetch_add(bytes, SeqCst);
        // Another process may have passed the same test at the same moment.
        let fits = self.table.sum(card) <= limit;
        if !fits {
            self.refund(card, bytes);
        }
        fits
    }

    pub fn refund(&self, card: usize, bytes: usize) {
        self.row.bytes[card].fetch_sub(bytes, SeqCst);
    }

    pub fn charged(&self, card: usize) -> usize {
        self.row.bytes[card].load(SeqCst)
    }

    pub fn free(&self, card: usize) -> usize {
        let alone = self.table.rows().len() == 1;
        SETTINGS.card_bytes.saturating_sub(if alone { self.charged(card) } else { self.table.used(card) })
    }
}

fn open_state() -> io::Result<Option<File>> {
    let Some(path) = &SETTINGS.state_file else { return Ok(None) };
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    file.set_len(size_of::<Table>() as u64)?;
    Ok(Some(file))
}

fn set_lock(file: &File, byte: usize, kind: libc::c_int) -> bool {
    let (l_type, l_whence) = (kind as libc::c_short, libc::SEEK_SET as libc::c_short);
    let lock = libc::flock { l_type, l_whence, l_start: byte as libc::off_t, l_len: 1, l_pid: 0 };
    // SAFETY: the descriptor is open, and `lock` outlives the call.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock) == 0 }
}
