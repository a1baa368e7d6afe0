//! The calls that show a benchmark of cuDNN's algorithms to be what a block was made for.

use crate::recorder;
use crate::trampoline::{CallFrame, observe};

// With cuDNN's graph interface, PyTorch asks this after each benchmark.
observe! {
    "_ZN2at6native37_cudnn_get_conv_benchmark_empty_cacheEv" => on_benchmark,
}

pub fn on_benchmark(_: &CallFrame) {
    recorder::protect(|| {
        recorder::if_recording(|recorder| recorder.tensors.benchmarks.confirm(&mut recorder.journal))
    });
}
