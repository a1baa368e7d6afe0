//! The program failed on a CUDA call, and GPU memory had nothing to do with it.

use vramwhy_format::fact;

use super::finding::{Finding, Kind, Severity};
use crate::model::{Ending, Failed, Names, Process, explain_code, is_out_of_memory};
use crate::trace::Lookup;
use crate::units::{cuda_version, size};

pub fn find(process: &Process, lookup: &mut Lookup) -> Option<Finding> {
    let driver = process
        .facts
        .get(fact::DRIVER_VERSION)
        .and_then(|text| text.parse().ok())
        .filter(|&it| it > 0)
        .map(cuda_version);
    // The first of the failures after which nothing more succeeded. Earlier ones were survived.
    let is_final = |failed: &&Failed| {
        !is_out_of_memory(&failed.failure) && process.failures.successes_after(failed) == 0
    };
    let Some(failed) = process
        .failures
        .kept
        .iter()
        .find(is_final)
        .filter(|_| process.ending.is_failure() || process.devices.is_empty())
    else {
        return stopped_at_version(process, driver?);
    };
    let (failure, names) = (&failed.failure, Names::new(process, lookup));
    let meaning = explain_code(failure).unwrap_or("see CUDA's list of error codes");
    let mut finding = Finding::new(
        Kind::NotMemory,
        failure.size.unwrap_or(0),
        format!("GPU memory is not the problem: {meaning}"),
    );
    finding.device = failure.device;
    finding.add_sites(names.own_lines(&failure.origin));
    finding.culprit_sites = finding.sites.len().min(2);
    let amount = failure.size.map(|bytes| format!(" of {}", size(bytes))).unwrap_or_default();
    finding.say(format!(
        "The first CUDA call that failed was {}{amount}, with error {}.",
        names.api(&failure.origin),
        failure.code
    ));
    finding.fix = match failure.code {
        2 => {
            finding.say("Pinned memory is in the host's RAM, though its error reads \"out of memory\" too.");
            finding.say(failure.free.map_or(String::new(), |free| format!("The GPU had {} free.", size(free))));
            "Pin less: turn pin_memory off, prefetch fewer or smaller batches, or reuse one pinned buffer."
        }
        35 => {
            finding.say(driver.map_or("No driver was found.".to_owned(), |version| format!("The driver supports CUDA {version}.")));
            "Upgrade the NVIDIA driver, or install a build of your framework for the CUDA version that the driver supports."
        }
        100 | 101 => {
            finding.say(process.settings.get("CUDA_VISIBLE_DEVICES").map_or(String::new(), |value| format!("CUDA_VISIBLE_DEVICES is \"{value}\".")));
            "Check nvidia-smi, CUDA_VISIBLE_DEVICES and the device index, and that the container or job was given a GPU."
        }
        3 => "Do not use CUDA before forking. Start workers with the \"spawn\" method.",
        34 | 803 | 804 => "Make sure that the libcuda.so.1 on the library path is the installed driver's own.",
        700 | 710 | 719 => "Run with CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer, to find the kernel.",
        _ => "Start from this call and its arguments.",
    }
    .into();
    // It went on without the GPU, or it died of an exception that says nothing about CUDA.
    let is_unrelated = process.exception.as_ref().is_some_and(|error| error.message.is_empty())
        && !process.devices.is_empty()
        && failure.code != 2;
    if !process.ending.is_failure() || is_unrelated {
        finding.severity = Severity::Note;
    }
    Some(finding)
}

/// A static runtime that finds the driver too old fails where we cannot see, after this one query.
fn stopped_at_version(process: &Process, driver: String) -> Option<Finding> {
    if !matches!(process.ending, Ending::Exited(1..) | Ending::Signalled(_))
        || process.facts.contains_key(fact::DEVICE_COUNT)
        || !process.devices.is_empty()
    {
        return None;
    }
    let mut finding =
        Finding::new(Kind::NotMemory, 0, "GPU memory is not the problem: the driver is probably too old");
    finding.say(format!("The program asked for the driver's version, was told CUDA {driver}, and failed without starting CUDA."));
    finding.fix = "Upgrade the NVIDIA driver, or rebuild for the CUDA version that it supports.".into();
    Some(finding)
}
