//! The end of a benchmark of cuDNN's algorithms, where PyTorch asks whether to empty its cache.

use crate::recorder;
use crate::trampoline::{CallFrame, observe};

observe! {
    "_ZN2at6native37_cudnn_get_conv_benchmark_empty_cacheEv" => on_benchmark_end,
}

fn on_benchmark_end(_: &CallFrame) {
    recorder::protect(|| {
        recorder::if_recording(|recorder| recorder.tensors.benchmarks.end(&mut recorder.journal))
    });
}
