//! Which part of a recording to replay, and what must be known to read it.

use crate::allocator::Settings;
use crate::trace::Failure;

#[derive(Clone)]
pub struct Source {
    pub device: u32,
    pub card: u64,
    /// What the driver would grant. That is the card, unless the run spilled past it.
    pub total: u64,
    /// When the last gap ends.
    pub resumes_at: Option<u64>,
    /// The refusal at which to stop, which may be on another GPU.
    pub last_request: Option<Failure>,
    pub died_here: bool,
    pub settings: Settings,
    /// Since then PyTorch breaks ties by a segment's age, and empties its cache for a `MemPool`'s request.
    pub is_since_torch_2_13: bool,
    pub limit: Option<u64>,
    /// What contexts and other processes are taken to use until the first reading of free memory.
    pub unexplained: u64,
    /// Whether free memory was read as the run went. A snapshot has no such readings.
    pub has_readings: bool,
}

impl Source {
    pub fn has_spilled(&self) -> bool {
        self.total != self.card
    }
}
