//! How much of a lane goes on the page. Each level has about half of the one before.

/// How many of something are shown in full detail, and how many in the least.
pub struct Limit {
    full: usize,
    least: usize,
}

/// Into how many equal parts the run is cut, by time and again by events.
pub const SLICES: Limit = Limit { full: 1024, least: 4 };
pub const SEGMENTS: Limit = Limit { full: 600, least: 4 };
pub const BLOCKS: Limit = Limit { full: 3000, least: 12 };
pub const FRAMES: Limit = Limit { full: 4000, least: 16 };
pub const HOLDERS: Limit = Limit { full: 2000, least: 8 };
pub const MOMENTS: Limit = Limit { full: 256, least: 1 };
pub const NOTES: Limit = Limit { full: 32, least: 4 };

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

    pub fn of(self, Limit { full, least }: Limit) -> usize {
        (full >> self.0).max(least)
    }
}
