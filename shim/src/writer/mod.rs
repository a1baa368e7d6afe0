//! Puts records in a series of mapped files, so that they survive the death of the process.

mod chunk;
mod destination;
mod file;
mod retention;

use std::io;

use vramwhy_format::LARGEST_CHUNK;

pub use destination::Destination;
pub use retention::Landmark;

use chunk::Chunk;
use retention::Retention;

const MAX_EVENT_BYTES: u64 = 4 << 20;
/// The size cap holds at least this many chunks, so that several can stay whole.
const CHUNKS_IN_CAP: u64 = 32;
/// However large the ledger, events take no more than one part in this many.
const LONG_CHUNKS_IN_CAP: u64 = 16;

pub struct Writer {
    destination: Destination,
    chunk: Chunk,
    retention: Retention,
    max_size: u64,
    publish_next: bool,
    /// The length to which the chunk may grow with nothing else to be done. At 0, the next append sets it.
    simple_until: usize,
}

impl Writer {
    pub fn create(destination: Destination, max_size: u64, ledger: &[u8]) -> io::Result<Self> {
        Ok(Self {
            chunk: Chunk::create(&destination, 0, ledger)?,
            destination,
            retention: Retention::new(max_size),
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
        self.chunk.append(records)?;
        self.simple_until = self.chunk.capacity().min(self.full_len());
        if std::mem::take(&mut self.publish_next) { self.chunk.publish() } else { Ok(()) }
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Has a spooled chunk copied to the folder after the next append.
    pub fn publish_soon(&mut self) {
        (self.publish_next, self.simple_until) = (true, 0);
    }

    /// Appends a few bytes in room that is always kept free, without allocating or growing the file.
    pub fn append_last_words(&mut self, records: &[u8]) {
        self.chunk.append_in_reserve(records);
        if self.chunk.publish().is_ok() {
            self.chunk.leave_spool();
        }
    }

    /// A large ledger earns a longer chunk, or the recording would be little else.
    fn event_budget(&self, ledger_len: usize) -> usize {
        let usual = (self.max_size / CHUNKS_IN_CAP).min(MAX_EVENT_BYTES) as usize;
        ledger_len.min((self.max_size / LONG_CHUNKS_IN_CAP) as usize).max(usual)
    }

    fn full_len(&self) -> usize {
        self.chunk.ledger_len() + self.event_budget(self.chunk.ledger_len())
    }

    pub fn is_full(&self) -> bool {
        self.chunk.len() >= self.full_len()
    }

    /// Seals the open chunk, which holds `landmarks`, and opens the next with `ledger`.
    pub fn start_chunk(
        &mut self,
        ledger: &[u8],
        landmarks: impl Iterator<Item = Landmark>,
    ) -> io::Result<()> {
        self.simple_until = 0;
        let next_size = chunk::largest_size(ledger.len() + self.event_budget(ledger.len()));
        if next_size > LARGEST_CHUNK as usize {
            return Err(io::Error::other("too many allocations are live to be written down"));
        }
        self.chunk.publish()?;
        // Room is made first, so that the files are never past the cap, even for an instant.
        self.retention.add(self.chunk.sealed_header(), self.chunk.in_folder().clone(), landmarks);
        self.retention.enforce((next_size + self.chunk.unused_len()) as u64)?;
        let next = Chunk::create(&self.destination, self.chunk.index() + 1, ledger)?;
        std::mem::replace(&mut self.chunk, next).seal()
    }
}
