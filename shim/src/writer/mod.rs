//! Puts records in a series of mapped files, so that they survive the death of the process.

mod chunk;
mod destination;
mod file;
mod retention;

use std::io;

pub use destination::Destination;
pub use retention::Landmark;

use chunk::Chunk;
use retention::Retention;

const MAX_EVENT_BYTES: u64 = 4 << 20;
/// The size cap holds at least this many chunks, so that several can stay whole.
const CHUNKS_IN_CAP: u64 = 32;

pub struct Writer {
    destination: Destination,
    chunk: Chunk,
    retention: Retention,
    event_bytes: usize,
    publish_next: bool,
}

impl Writer {
    pub fn create(destination: Destination, max_size: u64, ledger: &[u8]) -> io::Result<Self> {
        Ok(Self {
            chunk: Chunk::create(&destination, 0, ledger)?,
            destination,
            retention: Retention::new(max_size),
            event_bytes: (max_size / CHUNKS_IN_CAP).min(MAX_EVENT_BYTES) as usize,
            publish_next: false,
        })
    }

    #[inline]
    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        self.chunk.append(records)?;
        if std::mem::take(&mut self.publish_next) { self.chunk.publish() } else { Ok(()) }
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Has a spooled chunk copied to the folder after the next append.
    pub fn publish_soon(&mut self) {
        self.publish_next = true;
    }

    /// Appends a few bytes in room that is always kept free, without allocating or growing the file.
    pub fn append_last_words(&mut self, records: &[u8]) {
        self.chunk.append_in_reserve(records);
        if self.chunk.publish().is_ok() {
            self.chunk.leave_spool();
        }
    }

    /// A large ledger earns a longer chunk, or the recording would be little else.
    fn event_budget(&self) -> usize {
        self.event_bytes.max(self.chunk.ledger_len())
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.chunk.len() - self.chunk.ledger_len() >= self.event_budget()
    }

    /// Seals the open chunk, which holds `landmarks`, and opens the next with `ledger`.
    pub fn start_chunk(
        &mut self,
        ledger: &[u8],
        landmarks: impl Iterator<Item = Landmark>,
    ) -> io::Result<()> {
        self.chunk.publish()?;
        let next = Chunk::create(&self.destination, self.chunk.index() + 1, ledger)?;
        let sealed = std::mem::replace(&mut self.chunk, next).seal()?;
        self.retention.add(sealed, landmarks);
        let open_size = chunk::largest_size(self.chunk.ledger_len() + self.event_budget());
        self.retention.enforce(open_size as u64, &self.destination)
    }
}
