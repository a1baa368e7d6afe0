//! How much of a lane goes on the page. Each level has about half of the one before.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Detail(u32);

impl Detail {
    pub const FULL: Self = Self(0);
    const LEAST: Self = Self(8);

    pub fn finer(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub fn coarser(self) -> Option<Self> {
        (self != Self::LEAST).then_some(Self(self.0 + 1))
    }

    fn of(self, full: usize, least: usize) -> usize {
        (full >> self.0).max(least)
    }

    /// Into how many equal parts the run is cut, by time and again by events.
    pub fn slices(self) -> u64 {
        self.of(1024, 4) as u64
    }

    pub fn segments(self) -> usize {
        self.of(600, 4)
    }

    pub fn blocks(self) -> usize {
        self.of(3000, 12)
    }

    pub fn frames(self) -> usize {
        self.of(4000, 16)
    }

    pub fn holders(self) -> usize {
        self.of(2000, 8)
    }

    pub fn moments(self) -> usize {
        self.of(256, 1)
    }

    pub fn notes(self) -> usize {
        self.of(32, 4)
    }
}
