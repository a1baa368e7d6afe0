//! The calls that PyTorch's allocator makes to the CUDA runtime, and that say what its reports leave out.
//!
//! Only its own library's imports are redirected, so no other caller of these functions meets the shim.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::ALLOCATOR_LIBRARY;
use crate::ledger::RecordedEvent;
use crate::recorder::{self, Recorder, protect_without_system_calls};
use crate::{loader, raw};

const NOT_READY: u32 = 600;

static REAL_RECORD: AtomicUsize = AtomicUsize::new(0);
static REAL_QUERY: AtomicUsize = AtomicUsize::new(0);
static REAL_GET_INFO: AtomicUsize = AtomicUsize::new(0);

/// To be called once, when PyTorch is in use. A second call would take our functions for the real ones.
pub fn watch() {
    let imports = [
        (c"cudaEventRecord", &REAL_RECORD, record_event as *const ()),
        (c"cudaEventQuery", &REAL_QUERY, query_event as *const ()),
        (c"cudaMemGetInfo", &REAL_GET_INFO, get_memory_info as *const ()),
    ];
    loader::find(|object| {
        if object.soname() != Some(ALLOCATOR_LIBRARY) {
            return None;
        }
        for (name, real, replacement) in imports {
            let Some(slot) = object.import_slot(name) else { continue };
            // SAFETY: the slot is a word of the loaded object.
            let bound: usize = unsafe { raw::read(slot, 0) };
            // A process may have two runtimes, and only a slot that is bound says which one is meant.
            // Python binds them all when it loads the library.
            if bound != 0 && !object.contains(bound) {
                real.store(bound, Ordering::SeqCst);
                // SAFETY: each replacement has the signature of the function that it replaces, and calls that.
                unsafe { object.redirect_import(name, replacement as usize) };
            }
        }
        Some(())
    });
}

fn note(work: impl FnOnce(&mut Recorder)) {
    protect_without_system_calls(|| recorder::if_recording(work));
}

/// `cudaEventRecord(event, stream)`, which passes its return address on as a third argument.
#[unsafe(naked)]
unsafe extern "C" fn record_event() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "mov rdx, [rsp]",
        "jmp {next}",
        ".cfi_endproc",
        next = sym record_event_from,
    )
}

/// # Safety
/// As for `cudaEventRecord`.
unsafe extern "C-unwind" fn record_event_from(event: usize, stream: usize, call_site: usize) -> u32 {
    type Record = unsafe extern "C-unwind" fn(usize, usize) -> u32;
    note(|recorder| recorder.tensors.delayed_frees.note_record(RecordedEvent { event, stream, call_site }));
    // SAFETY: `watch` stored the real function before installing us, and it gets our caller's arguments.
    unsafe { raw::function::<Record>(REAL_RECORD.load(Ordering::SeqCst))(event, stream) }
}

/// # Safety
/// As for `cudaEventQuery`.
unsafe extern "C-unwind" fn query_event(event: usize) -> u32 {
    type Query = unsafe extern "C-unwind" fn(usize) -> u32;
    // SAFETY: `watch` stored the real function before installing us, and it gets our caller's argument.
    let status = unsafe { raw::function::<Query>(REAL_QUERY.load(Ordering::SeqCst))(event) };
    note(|recorder| recorder.tensors.delayed_frees.note_query(event, status == NOT_READY));
    status
}

/// # Safety
/// As for `cudaMemGetInfo`.
unsafe extern "C-unwind" fn get_memory_info(free: *mut usize, total: *mut usize) -> u32 {
    type GetInfo = unsafe extern "C-unwind" fn(*mut usize, *mut usize) -> u32;
    note(|recorder| recorder.tensors.benchmarks.note_measurement());
    // SAFETY: `watch` stored the real function before installing us, and it gets our caller's arguments.
    unsafe { raw::function::<GetInfo>(REAL_GET_INFO.load(Ordering::SeqCst))(free, total) }
}
