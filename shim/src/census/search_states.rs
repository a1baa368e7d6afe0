//! The search's state for each object, kept beside the heap. Writing in the objects would copy their pages.

use crate::hash::FastMap;

/// No two objects that can hold references begin closer than this.
const GRANULE: usize = 32;
/// A pool of Python's allocator, whose objects are of one size and so tend to be searched together.
const SPAN: usize = 16 << 10;

const UNKNOWN: u32 = 0;
const CLOSED: u32 = 1;
const REACHES_TARGET: u32 = 2;
const FIRST_OPEN: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Unknown,
    /// Nothing new can be reached through it.
    Closed,
    /// A target can be reached through it.
    ReachesTarget,
    /// It is at this place among the objects that the search has entered and not yet decided.
    Open(u32),
}

#[derive(Default)]
pub struct States {
    places: FastMap<usize, usize>,
    #[expect(clippy::vec_box, reason = "growing the list must not copy the tables")]
    tables: Vec<Box<[u32; SPAN / GRANULE]>>,
    /// The last span that was used, and the place of its table.
    recent: Option<(usize, usize)>,
}

impl States {
    #[inline]
    fn slot(&mut self, object: usize) -> &mut u32 {
        let span = object / SPAN;
        let place = match self.recent {
            Some((recent, place)) if recent == span => place,
            _ => *self.places.entry(span).or_insert_with(|| {
                self.tables.push(Box::new([UNKNOWN; _]));
                self.tables.len() - 1
            }),
        };
        self.recent = Some((span, place));
        &mut self.tables[place][object % SPAN / GRANULE]
    }

    #[inline]
    pub fn get(&mut self, object: usize) -> State {
        match *self.slot(object) {
            UNKNOWN => State::Unknown,
            CLOSED => State::Closed,
            REACHES_TARGET => State::ReachesTarget,
            open => State::Open(open - FIRST_OPEN),
        }
    }

    #[inline]
    pub fn set(&mut self, object: usize, state: State) {
        *self.slot(object) = match state {
            State::Unknown => UNKNOWN,
            State::Closed => CLOSED,
            State::ReachesTarget => REACHES_TARGET,
            State::Open(place) => FIRST_OPEN + place,
        };
    }
}
