//! The calls that PyTorch makes to the CUDA runtime and to cuDNN, and that say what its reports leave out.
//!
//! Only its own libraries' imports are redirected, so no other caller of these functions meets the shim.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{ALLOCATOR_LIBRARY, cudnn};
use crate::ledger::RecordedEvent;
use crate::raw;
use crate::recorder::{self, Recorder, protect_without_system_calls};
use crate::trampoline::{CallFrame, Import, observed_import, redirect};

const NOT_READY: u32 = 600;

static REAL_QUERY: AtomicUsize = AtomicUsize::new(0);

/// To be called once PyTorch is in use.
pub fn watch() {
    let of_allocator = [
        observed_import!(c"cudaEventRecord" => on_record),
        observed_import!(c"cudaMemGetInfo" => on_measurement),
        Import { name: c"cudaEventQuery", real: &REAL_QUERY, replacement: query_event as *const () },
    ];
    // Each benchmark of cuDNN's older interface is one of these calls.
    let of_operators = [
        observed_import!(c"cudnnFindConvolutionForwardAlgorithmEx" => cudnn::on_benchmark),
        observed_import!(c"cudnnFindConvolutionBackwardDataAlgorithmEx" => cudnn::on_benchmark),
        observed_import!(c"cudnnFindConvolutionBackwardFilterAlgorithmEx" => cudnn::on_benchmark),
    ];
    // SAFETY: `query_event` has the signature of the function that it replaces, and calls that. The
    // others leave by a jump to theirs.
    unsafe {
        redirect(ALLOCATOR_LIBRARY, &of_allocator);
        redirect(c"libtorch_cuda.so", &of_operators);
    }
}

fn note(work: impl FnOnce(&mut Recorder)) {
    protect_without_system_calls(|| recorder::if_recording(work));
}

/// `cudaEventRecord(event, stream)`.
fn on_record(frame: &CallFrame) {
    let [event, stream, ..] = frame.registers;
    let recorded = RecordedEvent { event, stream, call_site: frame.return_address };
    note(|recorder| recorder.tensors.delayed_frees.note_record(recorded));
}

fn on_measurement(_: &CallFrame) {
    note(|recorder| recorder.tensors.benchmarks.note_measurement());
}

/// # Safety
/// As for `cudaEventQuery`.
unsafe extern "C-unwind" fn query_event(event: usize) -> u32 {
    type Query = unsafe extern "C-unwind" fn(usize) -> u32;
    // SAFETY: the real function was stored before we were installed, and it gets our caller's argument.
    let status = unsafe { raw::function::<Query>(REAL_QUERY.load(Ordering::SeqCst))(event) };
    note(|recorder| recorder.tensors.delayed_frees.note_query(event, status == NOT_READY));
    status
}
