//! Puts records in a series of mapped files, so that they survive the death of the process.

mod chunk;
mod destination;
mod file;
mod quota;
mod retention;

use std::io;

use vramwhy_format::LARGEST_CHUNK;

pub use destination::Destination;
pub use file::free_space;
pub use retention::Landmark;

use chunk::Chunk;
use quota::Quota;
use retention::{Cap, Retention};

const MAX_EVENT_BYTES: u64 = 4 << 20;
/// A new chunk holds this much without growing.
const MIN_EVENT_BYTES: u64 = 8 << 10;
/// A chunk grows, or else ends, while it still has this much room for the next call's records.
const MARGIN: usize = 4 << 10;
/// Each process of a node has a chunk in the spool, which takes one part in this many of its free space.
const PARTS_OF_SPOOL: u64 = 128;
/// The size cap holds at least this many chunks, so that several can stay whole.
const CHUNKS_IN_CAP: u64 = 32;
/// However large the ledger, events take no more than one part in this many.
const LONG_CHUNKS_IN_CAP: u64 = 16;

pub struct Writer {
    destination: Destination,
    chunk: Chunk,
    retention: Retention,
    quota: Quota,
    max_size: u64,
    /// The length at which the open chunk is full.
    full_len: usize,
    publish_next: bool,
    /// The length to which the chunk may grow with nothing else to be done. At 0, the next append sets it.
    simple_until: usize,
}

impl Writer {
    pub fn create(destination: Destination, max_size: u64, ledger: &[u8]) -> io::Result<Self> {
        let mut quota = Quota::new(destination.folder());
        quota.require(chunk::largest_size(ledger.len()) as u64)?;
        Ok(Self {
            chunk: Chunk::create(&destination, 0, ledger)?,
            full_len: full_len(ledger.len(), cap(max_size, &quota), &destination),
            destination,
            retention: Retention::default(),
            quota,
            max_size,
            publish_next: false,
            simple_until: 0,
        })
    }

    /// Appends `records`, unless that would take a system call or fill the chunk.
    #[inline]
    pub fn append_in_place(&mut self, records: &[u8]) -> bool {
        let is_simple = self.chunk.len() + records.len() < self.simple_until;
        if is_simple {
            self.chunk.append_in_reserve(records);
        }
        is_simple
    }

    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        let len = self.chunk.len() + records.len();
        if len > self.chunk.capacity() {
            self.quota.require(self.size_with(len))?;
            self.chunk.grow(len)?;
        }
        self.chunk.append_in_reserve(records);
        if len + MARGIN >= self.chunk.capacity() && !self.is_full() {
            // The next chunk is made before this one can be cut, so its room is asked for too.
            let next_size = file::size_on_disk(chunk::largest_size(self.chunk.ledger_len()));
            if self.quota.ask_for(self.size_with(len) + next_size)? {
                self.chunk.grow(len)?;
            } else {
                self.full_len = len;
            }
        }
        self.simple_until = self.chunk.capacity().saturating_sub(MARGIN).min(self.full_len);
        if std::mem::take(&mut self.publish_next) { self.chunk.publish() } else { Ok(()) }
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Has a spooled chunk copied to the folder after the next append.
    pub fn publish_soon(&mut self) {
        self.publish_next = true;
        self.simple_until = 0;
    }

    /// Appends a few bytes in room that is always kept free, without allocating or growing the file.
    pub fn append_final_records(&mut self, records: &[u8]) {
        self.chunk.append_in_reserve(records);
        if self.chunk.publish().is_ok() {
            self.chunk.leave_spool();
        }
    }

    /// What the files take once the open chunk has grown to hold `len` bytes.
    fn size_with(&self, len: usize) -> u64 {
        self.retention.size() + file::size_on_disk(chunk::largest_size(len))
    }

    pub fn is_full(&self) -> bool {
        self.chunk.len() >= self.full_len
    }

    /// Seals the open chunk, which holds `landmarks`, and opens the next with `ledger`.
    pub fn start_chunk(
        &mut self,
        ledger: &[u8],
        landmarks: impl Iterator<Item = Landmark>,
    ) -> io::Result<()> {
        self.simple_until = 0;
        let cap = cap(self.max_size, &self.quota);
        let full_len = full_len(ledger.len(), cap, &self.destination);
        let next_size = chunk::largest_size(full_len);
        if next_size > LARGEST_CHUNK as usize {
            return Err(io::Error::other("too many allocations are live to be written down"));
        }
        self.chunk.publish()?;
        // Room is made first, so that the files are never past the cap, even for an instant.
        self.retention.add(self.chunk.sealed_header(), self.chunk.in_folder().clone(), landmarks);
        let unused = self.chunk.unused_len() as u64;
        self.retention.enforce(cap, file::size_on_disk(next_size) + unused)?;
        self.quota.require(self.size_with(ledger.len()) + unused)?;
        let next = Chunk::create(&self.destination, self.chunk.index() + 1, ledger)?;
        self.full_len = full_len;
        std::mem::replace(&mut self.chunk, next).seal()
    }
}

fn cap(max_size: u64, quota: &Quota) -> Cap {
    let share = quota.fair_share();
    Cap { size: max_size.min(share), is_of_disk: share < max_size }
}

/// A large ledger gets a longer chunk, or ledgers would take most of the recording.
fn full_len(ledger_len: usize, cap: Cap, destination: &Destination) -> usize {
    let usual = (cap.size / CHUNKS_IN_CAP).min(MAX_EVENT_BYTES);
    let events = (ledger_len as u64).min(cap.size / LONG_CHUNKS_IN_CAP).max(usual);
    let in_spool =
        destination.spool().and_then(file::free_space).map_or(u64::MAX, |free| free / PARTS_OF_SPOOL);
    ledger_len + events.min(in_spool).max(MIN_EVENT_BYTES) as usize
}
