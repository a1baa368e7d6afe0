//! Keeps a process's files under the size cap: middle chunks are cut to their ledgers, and then
//! the ledgers are thinned.

use std::collections::BTreeMap;
use std::io;

use vramwhy_format::{HEADER_LEN, Header};

use super::chunk;
use super::file::{self, NamedFile};

/// An event whose chunk stays whole, until a later one of its kind takes its place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Landmark {
    TensorPeak { pool: u32, device: u32 },
    DriverPeak(u32),
    PeakInUse(u32),
    Failure,
    OutOfMemory,
    End,
}

#[derive(Default)]
pub struct Retention {
    sealed: Vec<Header>,
    /// One for each of those.
    files: Vec<NamedFile>,
    landmarks: BTreeMap<Landmark, u32>,
}

/// The size that a process's chunks keep to.
#[derive(Clone, Copy)]
pub struct Cap {
    pub size: u64,
    /// Whether it is the process's share of the disk. That can fall below the size of a chunk
    /// that was written earlier, so even the first may have to be cut.
    pub is_of_disk: bool,
}

#[derive(Debug, PartialEq)]
enum Action {
    Cut(usize),
    Remove(usize),
}

fn size(header: &Header) -> u64 {
    file::size_on_disk(HEADER_LEN + header.committed.len as usize)
}

fn is_cut(header: &Header) -> bool {
    header.flags & Header::CUT != 0
}

impl Retention {
    /// Of all the sealed chunks together.
    pub fn size(&self) -> u64 {
        self.sealed.iter().map(size).sum()
    }

    pub fn add(&mut self, header: Header, file: NamedFile, landmarks: impl Iterator<Item = Landmark>) {
        self.landmarks.extend(landmarks.map(|landmark| (landmark, header.index)));
        self.sealed.push(header);
        self.files.push(file);
    }

    /// Makes room under `cap` for an open chunk of `open_size`.
    pub fn enforce(&mut self, cap: Cap, open_size: u64) -> io::Result<()> {
        while self.size() + open_size > cap.size {
            let outcome = match self.next_action(cap) {
                Some(Action::Cut(position)) => {
                    let header = &mut self.sealed[position];
                    header.committed = header.ledger;
                    header.flags |= Header::CUT;
                    self.files[position].open().and_then(|file| chunk::shorten(&file, *header))
                }
                Some(Action::Remove(position)) => {
                    self.sealed.remove(position);
                    let file = self.files.remove(position);
                    file.open().map(|_| file.remove())
                }
                None => break,
            };
            // Someone may have cleared an old chunk away, or put a file or a link of their own there.
            let is_gone = |error: &io::Error| {
                error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(libc::ELOOP)
            };
            outcome.or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    /// The latest chunk may still be mapped, and is never touched.
    fn next_action(&self, cap: Cap) -> Option<Action> {
        let middle = || 1..self.sealed.len().saturating_sub(1);
        let is_landmark =
            |&position: &usize| self.landmarks.values().any(|&index| index == self.sealed[position].index);
        let whole = || middle().filter(|&position| !is_cut(&self.sealed[position]));
        let cut = || middle().filter(|&position| is_cut(&self.sealed[position]));
        let oldest_ordinary = whole().find(|position| !is_landmark(position)).map(Action::Cut);
        // Removing the ledger with the closest neighbours leaves the rest spread evenly over the run.
        let gap_left = |&position: &usize| self.sealed[position + 1].index - self.sealed[position - 1].index;
        let most_crowded = cut().min_by_key(gap_left).map(Action::Remove);
        let ledgers_take_half =
            cut().map(|position| size(&self.sealed[position])).sum::<u64>() > cap.size / 2;
        let action = if ledgers_take_half { most_crowded } else { oldest_ordinary.or(most_crowded) };
        let may_cut_first = cap.is_of_disk && self.sealed.len() > 1 && !is_cut(&self.sealed[0]);
        match action.or_else(|| whole().next().map(Action::Cut)) {
            None if may_cut_first => Some(Action::Cut(0)),
            action => action,
        }
    }
}
