//! CUDA errors that GPU memory had nothing to do with.

use vramwhy_format::Kind as Memory;

use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::not_memory::NotMemory;
use crate::model::explain_code;
use crate::units::{cuda_version, size};

pub fn words(_: &Diagnosis, evidence: &NotMemory) -> Wording {
    let (failure, api, driver_version, visible_devices) = match evidence {
        NotMemory::FailedCall { failure, api, driver_version, visible_devices } => {
            (failure, api, driver_version, visible_devices)
        }
        NotMemory::StoppedAtVersion(version) => return stopped_at_version(*version),
    };
    let meaning = explain_code(failure).unwrap_or("see CUDA's list of error codes");
    let mut words = Wording::titled(format!("GPU memory is not the problem: {meaning}"));
    let amount = failure.size.map(|bytes| format!(" of {}", size(bytes))).unwrap_or_default();
    words.say(format!("The first CUDA call that failed was {api}{amount}, with error {}.", failure.code));
    let fix = match failure.code {
        2 if failure.kind == Memory::AddressSpace => {
            words.say("Its error reads \"out of memory\", but it asked for no room on the card.");
            "Raise or remove any limit on address space (ulimit -v, or the scheduler's limit on virtual \
             memory). If there is none, check the host's free memory, and try fewer GPUs in \
             CUDA_VISIBLE_DEVICES."
        }
        2 => {
            words.say("Pinned memory is in the host's RAM, though its error reads \"out of memory\" too.");
            if let Some(free) = failure.free {
                words.say(format!("The GPU had {} free.", size(free)));
            }
            "Pin less: turn pin_memory off, prefetch fewer or smaller batches, or reuse one pinned buffer."
        }
        35 => {
            words.say(match driver_version {
                Some(version) => format!("The driver supports CUDA {}.", cuda_version(*version)),
                None => "No driver was found.".to_owned(),
            });
            "Upgrade the NVIDIA driver, or install a build of your framework for the CUDA version that the \
             driver supports."
        }
        100 | 101 => {
            if let Some(value) = visible_devices {
                words.say(format!("CUDA_VISIBLE_DEVICES is \"{value}\"."));
            }
            "Check nvidia-smi, CUDA_VISIBLE_DEVICES and the device index, and that the container or job \
             was given a GPU."
        }
        3 => "Do not use CUDA before forking. Start workers with the \"spawn\" method.",
        34 | 803 | 804 => {
            "Make sure that the libcuda.so.1 on the library path is the installed driver's own."
        }
        700 | 702 | 710 | 714..=719 => {
            "Run with CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer, to find the kernel."
        }
        _ => "Start from this call and its arguments.",
    };
    words.with_fix(fix)
}

fn stopped_at_version(version: u32) -> Wording {
    let mut words = Wording::titled("GPU memory is not the problem: the driver is probably too old");
    let version = cuda_version(version);
    words.say(format!(
        "The program asked for the driver's version, was told CUDA {version}, and failed without starting \
         CUDA."
    ));
    words.with_fix("Upgrade the NVIDIA driver, or rebuild for the CUDA version that it supports.")
}
