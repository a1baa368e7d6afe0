//! Finds the workspace in which cuDNN tries its algorithms, under `torch.backends.cudnn.benchmark`.
//!
//! PyTorch has its allocator measure the free memory, takes one block of up to that size, and runs the
//! benchmark. The allocator also measures for other reasons, so only the benchmark itself confirms it.

use vramwhy_format::{PossibleWorkspace, Workspace};

use super::journal::{Journal, thread_id};

/// Only threads that measure and then end can come near this.
const MOST_THREADS: usize = 64;

#[derive(Default)]
pub struct Benchmarks {
    /// The threads that have measured, each with the serial of the one block that it has made since.
    begun: Vec<(u32, Option<u64>)>,
}

impl Benchmarks {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.begun.is_empty()
    }

    fn take(&mut self) -> Option<Option<u64>> {
        let place = self.begun.iter().position(|&(thread, _)| thread == thread_id())?;
        Some(self.begun.remove(place).1)
    }

    pub fn note_measurement(&mut self) {
        self.take();
        if self.begun.len() == MOST_THREADS {
            self.begun.remove(0);
        }
        self.begun.push((thread_id(), None));
    }

    /// Returns whether the block that this thread is making may be a workspace.
    #[cold]
    pub fn allocate(&mut self, serial: u64, journal: &mut Journal) -> bool {
        let is_first = self.take() == Some(None);
        if is_first {
            self.begun.push((thread_id(), Some(serial)));
            journal.put(PossibleWorkspace { serial });
        }
        is_first
    }

    pub fn confirm(&mut self, journal: &mut Journal) {
        if let Some(serial) = self.take().flatten() {
            journal.put(Workspace { serial });
        }
    }
}
