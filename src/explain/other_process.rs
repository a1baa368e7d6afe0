//! Other processes on the card.

use super::wording::Wording;
use crate::diagnose::Diagnosis;
use crate::diagnose::rules::other_process::OtherProcess;
use crate::model::{Neighbour, Relation};
use crate::units::{counted, duration, shorten, size};

const LONGEST_COMMAND: usize = 60;

pub fn words(diagnosis: &Diagnosis, evidence: &OtherProcess) -> Wording {
    let neighbours = &diagnosis.neighbours;
    let notable = evidence.notable;
    let is_large = diagnosis.bytes >= evidence.budget / 4;
    let share = if is_large { "much of the card" } else { "the memory that was needed" };
    if evidence.bare_contexts > 0 && evidence.works_on.is_none() {
        return bare_contexts(evidence, share);
    }
    let mut words = Wording::titled(match (notable, neighbours.len()) {
        (0, _) => format!("other processes probably hold {share}"),
        (_, 1) => format!("another process holds {share}"),
        _ => format!("other processes hold {share}"),
    });
    let device = diagnosis.device.unwrap_or(0);
    if evidence.is_for_context {
        words.say(format!("There was no room on GPU {device} even for a CUDA context."));
    }
    for neighbour in &neighbours[..notable] {
        words.say(describe(neighbour));
    }
    if (1..neighbours.len()).contains(&notable) {
        let others = counted((neighbours.len() - notable) as u64, "more process");
        words.say(format!("The card has {others} on it."));
    }
    if let Some(outside) = evidence.unattributed {
        let held = size(outside);
        words.say(format!(
            "{held} is held outside this process's allocations, more than its CUDA context takes."
        ));
    }
    if let Some(own) = evidence.works_on {
        words.say(format!(
            "This process works on GPU {own}, and this line was the first to touch GPU {device}."
        ));
        return words.with_fix(format!(
            "If it meant GPU {own}, name that device here, call torch.cuda.set_device({own}) first, or \
             hide the others with CUDA_VISIBLE_DEVICES."
        ));
    }
    words.with_fix(fix(neighbours[..notable].first()))
}

fn fix(largest: Option<&Neighbour>) -> String {
    let text = match largest {
        Some(Neighbour { bytes: Some(bytes), cached_bytes: Some(cached), .. }) if *cached > bytes / 2 => {
            "Have that process call torch.cuda.empty_cache() when it finishes its work, or end it then. \
             Doing so here frees nothing of its."
        }
        Some(Neighbour { relation: Relation::Parent, .. }) => {
            "Have the parent delete what it no longer needs and call torch.cuda.empty_cache() before it \
             starts this process, or keep the parent off the GPU."
        }
        Some(Neighbour { relation: Relation::OtherUser, .. }) => {
            "Use another GPU, or ask that user to free this one."
        }
        Some(Neighbour { pid: Some(pid), rank: None, .. }) => {
            return format!(
                "If pid {pid} is no longer needed, end it first. Otherwise give each process its own GPU \
                 with CUDA_VISIBLE_DEVICES."
            );
        }
        Some(Neighbour { rank: Some(_), .. }) => {
            "Give each rank its own GPU, or run fewer ranks on this one."
        }
        _ => {
            "Find the other process with nvidia-smi, on the host if this is a container. End it, or use \
             another GPU."
        }
    };
    text.to_owned()
}

fn bare_contexts(evidence: &OtherProcess, share: &str) -> Wording {
    let mut words = Wording::titled(format!("other processes' CUDA contexts probably hold {share}"));
    let processes = counted(evidence.bare_contexts, "other process");
    words.say(format!("The card has a CUDA context, and next to nothing else, for {processes} of this job."));
    if let Some(outside) = evidence.unattributed {
        words.say(format!("{} is held outside this process's allocations.", size(outside)));
    }
    words.with_fix(
        "Keep CUDA out of those processes: the first line is where they began to use it. A data loader's \
         workers should only return tensors that are on the host.",
    )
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
        (Some(bytes), Some(cached)) if cached > bytes / 10 => {
            let live = size(bytes.saturating_sub(cached));
            format!("{}, of which {live} is live and {} merely cached", size(bytes), size(cached))
        }
        (Some(bytes), _) => size(bytes),
        (None, _) => "an amount that NVML does not tell".to_owned(),
    };
    let idle = match neighbour.idle_seconds {
        Some(idle) if idle >= 1.0 => format!(" It had not allocated for {}.", duration(idle)),
        _ => String::new(),
    };
    format!("Pid {pid} (`{command}`, {relation}{age}) holds {held}.{idle}")
}
