//! Memory that was idle, and that the caller could not have.

use super::holders::{most_of_all, noun};
use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::stranded_cache::{Location, StrandedCache};
use crate::frameworks::PYTORCH;
use crate::units::{counted, size};

pub fn words(diagnosis: &Diagnosis, evidence: &StrandedCache) -> Wording {
    let asker = evidence.api.as_deref().unwrap_or(PYTORCH);
    let refused = format!("{asker} was refused while {} lay idle in", size(diagnosis.bytes));
    let mut words = Wording::titled("idle memory is reserved for other work");
    let fix = match evidence.location {
        Location::TorchCache { streams } => {
            words.title = "PyTorch's idle cache has the memory that another caller needs".into();
            words.say(format!("{refused} PyTorch's cache, which only PyTorch can use."));
            if streams > 2 {
                let streams = counted(streams, "stream");
                words.say(format!("It is spread over {streams}, since each stream has a cache of its own."));
                "Make one stream and reuse it. Calling torch.cuda.empty_cache() just before this call also \
                 makes room."
            } else {
                "Call torch.cuda.empty_cache() just before this call."
            }
        }
        Location::GraphPools => {
            words.say(format!("{refused} the private pools of CUDA graphs."));
            if let Some(holder) = diagnosis.holders.first() {
                words.say(format!("The graphs are at {}.", noun(&holder.path)));
            }
            "Share one pool among the graphs (torch.cuda.graph(g, pool=...)), or delete those that you no \
             longer replay."
        }
        Location::OtherStreams { streams } => {
            let pins = most_of_all(diagnosis.holders.first());
            let others = counted(streams, "other stream");
            words.say(format!("{refused} the cache of {others}, in segments that live tensors pin{pins}."));
            "Make the tensors that outlive a stream's work on the main stream, or use fewer streams."
        }
        Location::Unreleased => {
            words.say(format!(
                "{refused} segments that PyTorch did not release, as it does not for a MemPool or during a \
                 capture."
            ));
            "Delete the pool that you have finished with, or allocate from it too."
        }
        Location::DriverPools => {
            words.title = "a driver pool is keeping memory that has been freed".into();
            words.say(format!("{refused} the driver's pools and graphs."));
            "Trim the pool first (cudaMemPoolTrimTo, or cudaDeviceGraphMemTrim for graphs), or lower its \
             release threshold."
        }
    };
    words.with_fix(fix)
}
