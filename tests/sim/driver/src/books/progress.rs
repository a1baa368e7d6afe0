//! How far the GPU lags behind the program. Time is counted in launches, so that each run is the same.

use std::collections::BTreeMap;

use simgpu_common::abi::Handle;
use simgpu_common::settings::SETTINGS;

/// A program that only polls must not wait for ever.
const MOST_POLLS: usize = 1000;

struct Unfinished {
    /// How many launches came before it.
    launches: usize,
    polls: usize,
}

#[derive(Default)]
pub struct Progress {
    launches: usize,
    events: BTreeMap<Handle, Unfinished>,
}

impl Progress {
    pub fn launch(&mut self) {
        self.launches += 1;
    }

    pub fn record(&mut self, event: Handle) {
        self.events.insert(event, Unfinished { launches: self.launches, polls: 0 });
    }

    /// Whether the event is complete.
    pub fn poll(&mut self, event: Handle) -> bool {
        let Some(unfinished) = self.events.get_mut(&event) else { return true };
        unfinished.polls += 1;
        let is_complete =
            self.launches - unfinished.launches >= SETTINGS.lag || unfinished.polls > MOST_POLLS;
        if is_complete {
            self.forget(event);
        }
        is_complete
    }

    pub fn forget(&mut self, event: Handle) {
        self.events.remove(&event);
    }

    /// All streams share one queue, so whatever was launched before the event is complete too.
    pub fn wait_for(&mut self, event: Handle) {
        if let Some(awaited) = self.events.remove(&event) {
            self.events.retain(|_, other| other.launches > awaited.launches);
        }
    }

    pub fn wait_for_all(&mut self) {
        self.events.clear();
    }
}
