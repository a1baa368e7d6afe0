//! Shares part of the disk's free space among all the processes of a run.
//!
//! A process claims room by appending a byte for each unit to one file, whose length is then what
//! all have claimed. Appends need no lock, which a stopped process could hold for ever. A claim is
//! never given back, since the recording outlives its process.

use std::io;
use std::path::{Path, PathBuf};

use vramwhy_format::{file_name, variable};

use super::file;
use crate::settings;

const UNIT: u64 = 64 << 10;
/// Chunks take one part in this many of the free space. The other files bring it up to a tenth.
const PARTS_OF_FREE_SPACE: u64 = 12;
/// A process that is alone grows to this part of the run's room.
const LARGEST_PART: f64 = 1.0 / 3.0;
/// However full the disk gets, a recording is not thinned below this.
const LEAST_AFTER_THINNING: u64 = 1 << 20;

pub struct Quota {
    folder: PathBuf,
    claims: PathBuf,
    granted: u64,
}

/// The room that the run has now, and how much of it all of its processes have claimed.
struct Balance {
    total: u64,
    claimed: u64,
}

impl Quota {
    pub fn new(folder: &Path) -> Self {
        let run = settings::path(variable::JOB).or_else(|| settings::path(variable::RUN)).unwrap_or_default();
        // SAFETY: the call has no preconditions.
        let user = unsafe { libc::geteuid() };
        let claims = folder.join(file_name::claims(run.as_os_str().as_encoded_bytes(), user));
        Self { folder: folder.to_owned(), claims, granted: 0 }
    }

    /// The size that this process's files should keep to, as things stand.
    pub fn fair_share(&self) -> u64 {
        self.balance().map_or(u64::MAX, |balance| balance.fair_share(self.granted))
    }

    /// Whether its files may take `size`, within its fair share.
    pub fn ask_for(&mut self, size: u64) -> io::Result<bool> {
        Ok(size <= self.granted || (size <= self.fair_share() && self.claim(size)?))
    }

    /// For a size that recording cannot do without. It may take all that the run has left.
    pub fn require(&mut self, size: u64) -> io::Result<()> {
        if size <= self.granted || self.claim(size)? {
            return Ok(());
        }
        let folder = self.folder.display();
        Err(io::Error::other(format!(
            "a run takes at most a tenth of the free space, and {folder} has too little"
        )))
    }

    fn claim(&mut self, size: u64) -> io::Result<bool> {
        let Some(Balance { total, claimed }) = self.balance() else { return Ok(true) };
        let units = (size - self.granted).div_ceil(UNIT);
        if claimed + units * UNIT > total {
            return Ok(false);
        }
        // Another process may have claimed since, so only the place of our own bytes settles it.
        let is_granted = file::append_zeros(&self.claims, units as usize)?.saturating_mul(UNIT) <= total;
        if is_granted {
            self.granted += units * UNIT;
        }
        Ok(is_granted)
    }

    /// `None` on a filesystem that has no size.
    fn balance(&self) -> Option<Balance> {
        let total = file::free_space(&self.folder)? / PARTS_OF_FREE_SPACE;
        let units = self.claims.metadata().map_or(0, |about| about.len());
        Some(Balance { total, claimed: units.min(u64::from(u32::MAX)) * UNIT })
    }
}

impl Balance {
    fn fair_share(&self, granted: u64) -> u64 {
        if self.claimed > self.total {
            // Something else has filled the disk since, and each process gives up the same part.
            let scaled = granted as f64 * self.total as f64 / self.claimed as f64;
            return (scaled as u64).max(granted.min(LEAST_AFTER_THINNING));
        }
        let left_by_others = (self.total - self.claimed.saturating_sub(granted)) as f64;
        // The part shrinks with what is left. With a fixed part, some twenty trials of a sweep would
        // take everything, and the one that fails would go unrecorded.
        let part = LARGEST_PART * left_by_others / self.total.max(1) as f64;
        granted.max((left_by_others * part) as u64 / UNIT * UNIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hundreds_of_long_processes_in_turn_find_room_on_a_disk_with_ten_gibibytes_free() {
        let mut balance = Balance { total: (10 << 30) / PARTS_OF_FREE_SPACE, claimed: 0 };
        assert!(balance.fair_share(0) >= 256 << 20);
        for _ in 0..300 {
            balance.claimed += balance.fair_share(0).max(UNIT);
        }
        assert!(balance.claimed < balance.total);
    }
}
