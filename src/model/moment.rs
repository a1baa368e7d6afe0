//! Points in a recording.

/// After this many events of the chunk with this index, not counting its opening ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Position {
    pub chunk: u32,
    pub events: u64,
}

/// What a reading of free memory left unexplained: contexts, loaded code and other processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Measurement {
    pub outside: u64,
    pub time: u64,
}

/// Enough to rebuild the ledger of an instant, by reading one chunk again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Moment {
    pub position: Position,
    pub time: u64,
    /// The device's latest measurement by then.
    pub reading: Option<Measurement>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Peak {
    pub bytes: u64,
    pub moment: Moment,
}

impl Peak {
    #[inline]
    pub fn offer(&mut self, bytes: u64, moment: Moment) {
        if bytes > self.bytes {
            *self = Self { bytes, moment };
        }
    }
}
