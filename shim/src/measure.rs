//! Measures what no call states: free memory, and what the driver's memory pools keep.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use vramwhy_format::{Device, MemPoolReserve, Reading};

use crate::cuda::capture::NoCapture;
use crate::cuda::query;
use crate::ledger::MemoryPool;
use crate::recorder;

/// Between readings we wait this many times as long as the last one took, which bounds their cost.
const PAUSE_FACTOR: u32 = 100;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The low half counts the calls now changing the card's memory; the high half, all that began.
static CHANGES: AtomicU64 = AtomicU64::new(0);

pub fn change_begins() {
    CHANGES.fetch_add(1 << 32 | 1, SeqCst);
}

pub fn change_ends() {
    CHANGES.fetch_sub(1, SeqCst);
}

pub fn reset_after_fork() {
    CHANGES.store(0, SeqCst);
}

pub fn read_free_memory_if_due() {
    if !recorder::is_recording() {
        return;
    }
    let Some(device) = query::current_device() else { return };
    let due = recorder::if_recording(|recorder| recorder.objects.next_reading.get(&device).copied());
    if due.flatten().is_none_or(|due| due <= Instant::now()) {
        read_free_memory(device, 0);
    }
}

/// The free bytes on `device`, if that is the current one and may be asked. `own_changes` is how
/// many of the calls in progress are the caller's own, and already in the ledger.
pub fn read_free_memory(device: u32, own_changes: u32) -> Option<u64> {
    if query::current_device() != Some(device) {
        return None;
    }
    identify(device);
    let changes = CHANGES.load(SeqCst);
    read_memory_pools();
    let began = Instant::now();
    let [free, total] = NoCapture::get()?.memory_info()?;
    let next = Instant::now() + (began.elapsed() * PAUSE_FACTOR).min(LONGEST_PAUSE);
    recorder::if_recording(|recorder| {
        recorder.objects.next_reading.insert(device, next);
        recorder.objects.device_sizes.insert(device, total);
        // The analyzer subtracts the ledger from a reading, so the two must be of the same instant.
        if changes as u32 <= own_changes && CHANGES.load(SeqCst) == changes {
            recorder.journal.event(Reading { device, free, total });
        }
    });
    Some(free)
}

/// Records which physical GPU `device` is, if that is not known yet.
pub fn identify(device: u32) {
    if recorder::if_recording(|recorder| recorder.knows_device(device)) == Some(false)
        && let Some(found) = NoCapture::get().and_then(|no_capture| no_capture.identify(device))
    {
        let record = Device { ordinal: device, uuid: &found.uuid, name: &found.name, total: found.total };
        recorder::if_recording(|recorder| recorder.device(record));
    }
}

pub fn read_memory_pools() {
    // Taken before the list is read, so that a memory pool's destruction waits for us to finish.
    let Some(no_capture) = NoCapture::get() else { return };
    let memory_pools = recorder::if_recording(|recorder| {
        recorder.objects.memory_pool_reserves.keys().copied().collect::<Vec<_>>()
    });
    for pool @ MemoryPool { device, handle } in memory_pools.unwrap_or_default() {
        let reserved = if handle == MemoryPool::GRAPHS {
            no_capture.reserved_for_graphs(device)
        } else {
            // SAFETY: a memory pool leaves the list before it is destroyed, and that waits for `no_capture`.
            unsafe { no_capture.reserved_by_memory_pool(handle) }
        };
        let Some(bytes) = reserved else { continue };
        recorder::if_recording(|recorder| {
            if let Some(known) = recorder.objects.memory_pool_reserves.get_mut(&pool)
                && *known != bytes
            {
                *known = bytes;
                recorder.journal.event(MemPoolReserve { device, handle, bytes });
            }
        });
    }
}
