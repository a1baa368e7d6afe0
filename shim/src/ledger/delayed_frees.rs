//! Blocks that have been freed, and that the pool holds back until other streams have finished with them.
//!
//! To free a block that `record_stream()` has marked, PyTorch records an event on each such stream. Before
//! each allocation it polls every stream's events in order, up to the first that is not ready. Whatever is
//! not behind such an event is therefore free again, be it by a poll or by a synchronisation.
//!
//! An event that other code happens to record just before a free is in a queue of its own, since its call
//! site differs. The allocator never polls that queue, so the block is free by the next allocation.

use std::collections::VecDeque;

use vramwhy_format::{FreeCompleted, FreeDelayed};

use super::journal::{Journal, thread_id};
use crate::hash::FastMap;

/// Only threads that record events and never use the pool can come near this.
const MOST_RECORDED: usize = 64;

#[derive(Clone, Copy)]
pub struct RecordedEvent {
    pub event: usize,
    pub stream: usize,
    pub call_site: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct QueueId {
    device: u32,
    stream: usize,
    call_site: usize,
}

/// The block with this serial waits for this event.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Wait {
    queue: QueueId,
    event: usize,
    serial: u64,
}

struct Queue {
    id: QueueId,
    waits: VecDeque<Wait>,
    /// The one whose event has been found not ready since the last allocation.
    not_ready: Option<Wait>,
}

#[derive(Default)]
pub struct DelayedFrees {
    /// What each thread has recorded since its last allocation or free.
    recorded: Vec<(u32, RecordedEvent)>,
    queues: Vec<Queue>,
    /// By event. One can be used again after a synchronisation, before we learn that its last wait is over.
    latest_waits: FastMap<usize, Wait>,
    /// How many events each block waits for, by its serial.
    events_left: FastMap<u64, u32>,
}

impl DelayedFrees {
    #[inline]
    pub fn has_recorded(&self) -> bool {
        !self.recorded.is_empty()
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.recorded.is_empty() && self.queues.is_empty()
    }

    pub fn note_record(&mut self, recorded: RecordedEvent) {
        if self.recorded.len() == MOST_RECORDED {
            self.recorded.remove(0);
        }
        self.recorded.push((thread_id(), recorded));
    }

    pub fn note_query(&mut self, event: usize, is_not_ready: bool) {
        if let Some(&wait) = self.latest_waits.get(&event)
            && let Some(queue) = self.queues.iter_mut().find(|queue| queue.id == wait.queue)
        {
            queue.not_ready = if is_not_ready { Some(wait) } else { None };
        }
    }

    /// Makes the block wait for the events that this thread has just recorded.
    #[cold]
    pub fn free(&mut self, serial: u64, device: u32, journal: &mut Journal) {
        let thread = thread_id();
        let mut events = 0;
        for (_, recorded) in self.recorded.extract_if(.., |(by, _)| *by == thread) {
            let id = QueueId { device, stream: recorded.stream, call_site: recorded.call_site };
            let wait = Wait { queue: id, event: recorded.event, serial };
            match self.queues.iter_mut().find(|queue| queue.id == id) {
                Some(queue) => queue.waits.push_back(wait),
                None => self.queues.push(Queue { id, waits: [wait].into(), not_ready: None }),
            }
            self.latest_waits.insert(wait.event, wait);
            events += 1;
        }
        if events > 0 {
            self.events_left.insert(serial, events);
            journal.put(FreeDelayed { serial });
        }
    }

    /// To be called when the pool answers a request on `device`, before which it has polled its events.
    #[cold]
    pub fn complete(&mut self, device: u32, journal: &mut Journal) {
        let thread = thread_id();
        self.recorded.retain(|&(by, _)| by != thread);
        for queue in self.queues.iter_mut().filter(|queue| queue.id.device == device) {
            let not_ready = queue.not_ready.take();
            let first_kept = queue.waits.iter().position(|&wait| Some(wait) == not_ready);
            for wait @ Wait { event, serial, .. } in
                queue.waits.drain(..first_kept.unwrap_or(queue.waits.len()))
            {
                if self.latest_waits.get(&event) == Some(&wait) {
                    self.latest_waits.remove(&event);
                }
                let left = self.events_left.entry(serial).or_insert(1);
                *left -= 1;
                if *left == 0 {
                    self.events_left.remove(&serial);
                    journal.put(FreeCompleted { serial });
                }
            }
        }
        self.queues.retain(|queue| !queue.waits.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use vramwhy_format::Record;

    use super::*;

    fn free(frees: &mut DelayedFrees, serial: u64, events: &[(usize, usize, usize)]) {
        for &(event, stream, call_site) in events {
            frees.note_record(RecordedEvent { event, stream, call_site });
        }
        frees.free(serial, 0, &mut Journal::new());
    }

    /// The blocks that an allocation finds free, if these events were not ready.
    fn allocate(frees: &mut DelayedFrees, not_ready: &[usize]) -> Vec<u64> {
        not_ready.iter().for_each(|&event| frees.note_query(event, true));
        let mut journal = Journal::new();
        frees.complete(0, &mut journal);
        let mut encoded = &journal.pending[..];
        let mut serials = Vec::new();
        while let Ok(Record::FreeCompleted(completed)) = Record::decode(&mut encoded) {
            serials.push(completed.serial);
        }
        serials
    }

    #[test]
    fn a_block_waits_for_each_of_its_streams_and_not_for_the_events_of_other_code() {
        let mut frees = DelayedFrees::default();
        free(&mut frees, 1, &[(10, 1, 0), (20, 2, 0)]);
        free(&mut frees, 2, &[(99, 1, 7)]);
        free(&mut frees, 3, &[(11, 1, 0)]);
        assert_eq!(allocate(&mut frees, &[10, 20]), [2]);
        assert_eq!(allocate(&mut frees, &[20]), [3]);
        assert_eq!(allocate(&mut frees, &[]), [1]);
        assert!(frees.is_idle());
    }

    #[test]
    fn an_event_that_is_used_again_holds_back_only_its_latest_block() {
        let mut frees = DelayedFrees::default();
        free(&mut frees, 1, &[(10, 1, 0)]);
        free(&mut frees, 2, &[(10, 1, 0)]);
        assert_eq!(allocate(&mut frees, &[10]), [1]);
    }
}
