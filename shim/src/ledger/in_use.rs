//! Finds the chunk in which tensors and other allocations were together at their most. That is the
//! report's "peak", and it need not be the peak of either.

#[derive(Default, Clone, Copy)]
struct Level {
    now: u64,
    peak: u64,
}

#[derive(Default)]
pub struct InUse(Vec<Level>);

impl InUse {
    #[inline]
    pub fn rise(&mut self, device: u32, bytes: u64) {
        if self.0.len() <= device as usize {
            self.add_devices_up_to(device);
        }
        self.0[device as usize].now += bytes;
    }

    #[cold]
    fn add_devices_up_to(&mut self, device: u32) {
        self.0.resize(device as usize + 1, Level::default());
    }

    /// Returns whether this ends a new peak. A peak is judged only as it ends, because a new segment
    /// looks like any other allocation until its tensor appears.
    #[inline]
    pub fn fall(&mut self, device: u32, bytes: u64) -> bool {
        let Some(level) = self.0.get_mut(device as usize) else { return false };
        let is_peak = level.now > level.peak;
        *level = Level { now: level.now.saturating_sub(bytes), peak: level.peak.max(level.now) };
        is_peak
    }

    /// These bytes have turned out to be a segment, and so were never in use.
    pub fn discount(&mut self, device: u32, bytes: u64) {
        if let Some(level) = self.0.get_mut(device as usize) {
            level.now = level.now.saturating_sub(bytes);
        }
    }
}
