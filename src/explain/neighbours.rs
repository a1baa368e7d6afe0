//! Others on the card: processes, ranks and libraries.

use super::Words;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::other_library::OtherLibrary;
use crate::diagnose::rules::other_process::OtherProcess;
use crate::diagnose::rules::wrong_gpu::{ThreadOnFirstGpu, WrongGpu};
use crate::model::{Neighbour, Relation};
use crate::units::{counted, duration, ranges, shorten, size};

const LONGEST_COMMAND: usize = 60;

pub fn other_process(diagnosis: &Diagnosis, evidence: &OtherProcess) -> Words {
    let OtherProcess { neighbours, notable, .. } = evidence;
    let share = if diagnosis.bytes >= evidence.budget / 4 {
        "much of the card"
    } else {
        "the memory that was needed"
    };
    if evidence.bare_contexts > 0 && evidence.works_on.is_none() {
        return bare_contexts(evidence, share);
    }
    let mut words = Words::titled(match (notable, neighbours.len()) {
        (0, _) => format!("other processes probably hold {share}"),
        (_, 1) => format!("another process holds {share}"),
        _ => format!("other processes hold {share}"),
    });
    let device = diagnosis.device.unwrap_or(0);
    if evidence.is_for_context {
        words.say(format!("There was no room on GPU {device} even for a CUDA context."));
    }
    neighbours[..*notable].iter().for_each(|neighbour| words.say(describe(neighbour)));
    if (1..neighbours.len()).contains(notable) {
        words.say(format!(
            "The card has {} on it.",
            counted((neighbours.len() - notable) as u64, "more process")
        ));
    }
    if let Some(outside) = evidence.unattributed {
        words.say(format!(
            "{} is held outside this process's allocations, more than its CUDA context takes.",
            size(outside)
        ));
    }
    if let Some(own) = evidence.works_on {
        words.say(format!(
            "This process works on GPU {own}, and this line was the first to touch GPU {device}."
        ));
        return words.with_fix(format!(
            "If it meant GPU {own}, name that device here, call torch.cuda.set_device({own}) first, or hide the others with CUDA_VISIBLE_DEVICES."
        ));
    }
    words.with_fix(match neighbours[..*notable].first() {
        Some(first) if first.cached_bytes.zip(first.bytes).is_some_and(|(cached, bytes)| cached > bytes / 2) => {
            "Have that process call torch.cuda.empty_cache() when it finishes its work, or end it then. Doing so here frees nothing of its.".to_owned()
        }
        Some(Neighbour { relation: Relation::Parent, .. }) => {
            "Have the parent delete what it no longer needs and call torch.cuda.empty_cache() before it starts this process, or keep the parent off the GPU.".to_owned()
        }
        Some(Neighbour { relation: Relation::OtherUser, .. }) => "Use another GPU, or ask that user to free this one.".to_owned(),
        Some(Neighbour { pid: Some(pid), rank: None, .. }) => {
            format!("If pid {pid} is no longer needed, end it first. Otherwise give each process its own GPU with CUDA_VISIBLE_DEVICES.")
        }
        Some(Neighbour { rank: Some(_), .. }) => "Give each rank its own GPU, or run fewer ranks on this one.".to_owned(),
        _ => "Find the other process with nvidia-smi, on the host if this is a container. End it, or use another GPU.".to_owned(),
    })
}

fn bare_contexts(evidence: &OtherProcess, share: &str) -> Words {
    let mut words = Words::titled(format!("other processes' CUDA contexts probably hold {share}"));
    let processes = counted(evidence.bare_contexts, "other process");
    words.say(format!("The card has a CUDA context, and next to nothing else, for {processes} of this job."));
    if let Some(outside) = evidence.unattributed {
        words.say(format!("{} is held outside this process's allocations.", size(outside)));
    }
    words.with_fix(
        "Keep CUDA out of those processes: the first line is where they began to use it. A data loader's workers should only return tensors that are on the host.",
    )
}

pub fn thread_on_first_gpu(diagnosis: &Diagnosis, evidence: &ThreadOnFirstGpu) -> Words {
    let chosen = evidence.chosen;
    let mut words = Words::titled("a thread is probably on the wrong GPU");
    words.say(format!(
        "One thread called torch.cuda.set_device({chosen}), but that holds only for the thread that calls it. Another wanted {} on GPU 0, where each thread starts, and has never used GPU {chosen}.",
        size(diagnosis.bytes)
    ));
    words.with_fix(format!(
        "Call torch.cuda.set_device({chosen}) at the start of that thread too, or name the device: .to(\"cuda:{chosen}\")."
    ))
}

fn describe(neighbour: &Neighbour) -> String {
    let Some(pid) = neighbour.pid else {
        let amount = neighbour.bytes.map_or("an unknown amount".to_owned(), size);
        return format!(
            "A process that cannot be seen from here, probably outside this container, holds {amount}."
        );
    };
    let command = neighbour.command.iter().flat_map(|it| it.split_whitespace()).collect::<Vec<_>>().join(" ");
    let program = command.split(' ').next().unwrap_or_default();
    let command = shorten(&command[program.rfind('/').map_or(0, |slash| slash + 1)..], LONGEST_COMMAND);
    let relation = match (neighbour.relation, neighbour.rank) {
        (_, Some(rank)) => format!("rank {rank}"),
        (Relation::Parent, _) => "this process's parent".to_owned(),
        (Relation::Child, _) => "a child of this process".to_owned(),
        (Relation::SameJob, _) => "part of this job".to_owned(),
        (Relation::Earlier, _) => "there before this job".to_owned(),
        (Relation::OtherUser, _) => "another user's".to_owned(),
        _ => "not part of this job".to_owned(),
    };
    let age = neighbour.age_seconds.map(|age| format!(", {} old", duration(age))).unwrap_or_default();
    let held = match (neighbour.bytes, neighbour.cached_bytes) {
        (Some(bytes), Some(cached)) if cached > bytes / 10 => format!(
            "{}, of which {} is live and {} merely cached",
            size(bytes),
            size(bytes.saturating_sub(cached)),
            size(cached)
        ),
        (Some(bytes), _) => size(bytes),
        (None, _) => "an amount that NVML does not tell".to_owned(),
    };
    let idle = neighbour
        .idle_seconds
        .filter(|&idle| idle >= 1.0)
        .map(|idle| format!(" It had not allocated for {}.", duration(idle)));
    format!("Pid {pid} (`{command}`, {relation}{age}) holds {held}.{}", idle.unwrap_or_default())
}

pub fn wrong_gpu(diagnosis: &Diagnosis, evidence: &WrongGpu) -> Words {
    let WrongGpu { strays, allocated, context } = evidence;
    let mut words = Words::titled("ranks are using another rank's GPU");
    let ranks = ranges(strays.iter().filter_map(|it| it.rank));
    let meant = ranges(strays.iter().filter_map(|it| it.meant_device));
    let who = match strays.len() {
        1 => format!("Rank {ranks}, whose own GPU is {meant}, has"),
        _ => format!("Ranks {ranks}, whose own GPUs are {meant}, have"),
    };
    let cost = if *context > 0 { format!(" of about {}", size(*context)) } else { String::new() };
    let each = if strays.len() > 1 { " each" } else { "" };
    let device = diagnosis.device.unwrap_or(0);
    words.say(match allocated {
        0 => format!("{who} a CUDA context{cost}{each} on GPU {device}."),
        _ => format!("{who} {} on GPU {device}, and a context{cost}{each} besides.", size(*allocated)),
    });
    words.with_fix(match strays.first().is_some_and(|first| first.is_loaded) {
        true => "Pass map_location=\"cpu\", or the rank's own GPU, when loading. A checkpoint goes back to the GPU that it was saved from.",
        false => "Call torch.cuda.set_device(local_rank) before anything else uses CUDA, and name no other device.",
    })
}

pub fn other_library(diagnosis: &Diagnosis, evidence: &OtherLibrary) -> Words {
    let OtherLibrary { library, asker, .. } = evidence;
    let mut words = Words::titled(format!("{library} has memory that was needed"));
    let when = if evidence.at_import { " while a module was being imported" } else { "" };
    let count = counted(evidence.allocations, "allocation");
    words.say(format!("It took {} straight from the driver, in {count}{when}.", size(diagnosis.bytes)));
    words.say(format!("{asker} cannot use that memory, and does not count it."));
    words.with_fix(match library.as_str() {
        "JAX" => "Set XLA_PYTHON_CLIENT_PREALLOCATE=false, or keep JAX off the GPU with JAX_PLATFORMS=cpu.",
        "TensorFlow" => "Set TF_FORCE_GPU_ALLOW_GROWTH=true, or hide the GPU with tf.config.set_visible_devices([], \"GPU\").",
        "CuPy" => "Call cupy.get_default_memory_pool().free_all_blocks() when you are done with its arrays.",
        _ => "Have it take less, release it before this work, or run it on another GPU.",
    })
}
