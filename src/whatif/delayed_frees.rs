//! How long each freed block waits for other streams. Time is counted in requests.
//!
//! Short of memory, PyTorch synchronises, which ends every wait. With more room those would have gone on,
//! so each is given the length of the last whole wait of a tensor from the same stack.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::trace::{StackId, Tensor};

struct Wait {
    stack: StackId,
    began: u64,
}

#[derive(Default)]
pub struct DelayedFrees {
    requests: u64,
    /// By the tensor's serial.
    waits: FxHashMap<u64, Wait>,
    last_lengths: FxHashMap<StackId, u64>,
    /// When each wait that was cut short would have ended, and the tensor's serial.
    extended: BTreeSet<(u64, u64)>,
}

impl DelayedFrees {
    pub fn begin(&mut self, tensor: &Tensor) {
        self.waits.insert(tensor.serial, Wait { stack: tensor.stack, began: self.requests });
    }

    /// Returns whether the block is free now. If its wait was cut short, [`Self::next_due`] gives it instead.
    /// It is not known to be whole if the cache has just been emptied.
    pub fn end(&mut self, serial: u64, is_whole: bool) -> bool {
        let Some(wait) = self.waits.remove(&serial) else { return false };
        if is_whole {
            self.last_lengths.insert(wait.stack, self.requests - wait.began);
        }
        true
    }

    /// The request that is being served has made PyTorch synchronise. Returns how many waits that ended.
    pub fn cut_short(&mut self) -> usize {
        let count = self.waits.len();
        for (serial, wait) in self.waits.drain() {
            let length = self.last_lengths.get(&wait.stack).copied().unwrap_or(0);
            self.extended.insert(((wait.began + length).max(self.requests + 1), serial));
        }
        count
    }

    /// The serial of a block whose extended wait is over before the next request.
    #[inline]
    pub fn next_due(&mut self) -> Option<u64> {
        let &(due, serial) = self.extended.first()?;
        if due > self.requests {
            return None;
        }
        self.extended.pop_first();
        Some(serial)
    }

    #[inline]
    pub fn count_request(&mut self) {
        self.requests += 1;
    }
}
