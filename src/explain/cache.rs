//! Memory that was idle, and that the caller could not have.

use super::holders::noun;
use super::{Words, allocator_settings};
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::fragmentation::Fragmentation;
use crate::diagnose::rules::memory_limit::MemoryLimit;
use crate::diagnose::rules::stranded_cache::{Place, StrandedCache};
use crate::frameworks::PYTORCH;
use crate::units::{counted, size};

fn request(diagnosis: &Diagnosis) -> String {
    size(diagnosis.error.map_or(0, |error| error.request))
}

fn largest_holder(diagnosis: &Diagnosis) -> Option<String> {
    diagnosis.holders.first().map(|holder| noun(&holder.path))
}

pub fn fragmentation(diagnosis: &Diagnosis, evidence: &Fragmentation) -> Words {
    let mut words = Words::titled("PyTorch's cache is fragmented");
    let against = match evidence.by_torch {
        true => format!(
            "the largest hole is {} and the request was {}",
            size(evidence.largest_hole),
            request(diagnosis)
        ),
        false => "only PyTorch can use it".to_owned(),
    };
    words.say(format!(
        "{} is idle inside {}, but {against}.",
        size(diagnosis.bytes),
        counted(evidence.segments, "segment")
    ));
    let most = largest_holder(diagnosis).map(|holder| format!(", most of all {holder}")).unwrap_or_default();
    words.say(format!(
        "Live tensors of {} keep the emptiest of them from being given back{most}.",
        size(evidence.pinning)
    ));
    allocator_settings::prescribe(
        words,
        diagnosis,
        "the long-lived tensors before the large temporary ones, or keep them on the host.",
    )
}

pub fn stranded(diagnosis: &Diagnosis, evidence: &StrandedCache) -> Words {
    let refused = format!(
        "{} was refused while {} lay idle in",
        evidence.api.as_deref().unwrap_or(PYTORCH),
        size(diagnosis.bytes)
    );
    let mut words = Words::titled("idle memory is reserved for other work");
    let fix = match evidence.place {
        Place::TorchCache { streams } => {
            words.title = "PyTorch's idle cache has the memory that another caller needs".into();
            words.say(format!("{refused} PyTorch's cache, which only PyTorch can use."));
            if streams > 2 {
                words.say(format!(
                    "It is spread over {}, since each stream has a cache of its own.",
                    counted(streams, "stream")
                ));
                "Make one stream and reuse it. Calling torch.cuda.empty_cache() just before this call also makes room."
            } else {
                "Call torch.cuda.empty_cache() just before this call."
            }
        }
        Place::GraphPools => {
            words.say(format!("{refused} the private pools of CUDA graphs."));
            words
                .summary
                .extend(largest_holder(diagnosis).map(|holder| format!("The graphs are at {holder}.")));
            "Share one pool among the graphs (torch.cuda.graph(g, pool=...)), or delete those that you no longer replay."
        }
        Place::OtherStreams { streams } => {
            let pins =
                largest_holder(diagnosis).map(|holder| format!(", most of all {holder}")).unwrap_or_default();
            words.say(format!(
                "{refused} the cache of {}, in segments that live tensors pin{pins}.",
                counted(streams, "other stream")
            ));
            "Make the tensors that outlive a stream's work on the main stream, or use fewer streams."
        }
        Place::Unreleased => {
            words.say(format!("{refused} segments that PyTorch did not release, as it does not for a MemPool or during a capture."));
            "Delete the pool that you have finished with, or allocate from it too."
        }
        Place::DriverPools => {
            words.title = "a driver pool is keeping memory that has been freed".into();
            words.say(format!("{refused} the driver's pools and graphs."));
            "Trim the pool first (cudaMemPoolTrimTo, or cudaDeviceGraphMemTrim for graphs), or lower its release threshold."
        }
    };
    words.with_fix(fix)
}

pub fn limit(diagnosis: &Diagnosis, evidence: MemoryLimit) -> Words {
    let mut words = Words::titled("a limit was reached, while the card had room");
    words.say(format!("{} was refused with {} free.", request(diagnosis), size(diagnosis.bytes)));
    let fix = match evidence {
        MemoryLimit::OfProcess { at_least, at_most } => {
            let limit = if at_least == at_most {
                size(at_least)
            } else {
                format!("between {} and {}", size(at_least), size(at_most))
            };
            words
                .say(format!("PyTorch did not ask the driver, because this process's own limit is {limit}."));
            "Raise or remove torch.cuda.set_per_process_memory_fraction(), or per_process_memory_fraction in PYTORCH_CUDA_ALLOC_CONF."
        }
        MemoryLimit::OfDriverPool => {
            words.say("It came from a driver pool, which probably has a maximum size.");
            "Raise the pool's maxSize, or the limit of the library that made the pool."
        }
        MemoryLimit::Outside => {
            words.title = "the driver refused, while it reported room".into();
            words.say(
                "That points to a limit outside the program, or to a neighbour that freed memory just then.",
            );
            "Look for a quota (MPS, a virtual or shared GPU) and for an address-space limit (ulimit -v)."
        }
    };
    words.with_fix(fix)
}
