//! Each process's place in a distributed job.

use std::collections::HashMap;

use vramwhy_format::fact;

use crate::model::process::{Place, Process};

/// The most specific first: under srun or mpirun, all of torchrun's workers inherit one outer rank.
const OUTER_RANKS: [&str; 5] =
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID"];
const OUTER_LOCAL_RANKS: [&str; 2] = ["OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"];

pub fn settle_places(processes: &mut [Process]) {
    let number = |process: &Process, name: &str| process.settings.get(name)?.trim().parse::<u32>().ok();
    let spawned = |process: &Process| process.number(fact::SPAWN_INDEX);
    let own_local = |process: &Process| number(process, "LOCAL_RANK").or_else(|| spawned(process));
    let per_node =
        processes.iter().filter_map(own_local).max().map_or(1, |highest| highest.saturating_add(1));

    for process in processes.iter_mut() {
        let outer = OUTER_RANKS.iter().find_map(|name| number(process, name));
        let outer_local = OUTER_LOCAL_RANKS.iter().find_map(|name| number(process, name));
        // Lightning and mp.spawn number the processes of each node, and set no global rank.
        let inner =
            own_local(process).filter(|&local| Some(local) != outer_local || spawned(process).is_some());
        let node = number(process, "NODE_RANK").or(outer).unwrap_or(0);
        let derived = inner.map(|local| node.saturating_mul(per_node).saturating_add(local));
        process.place = Place {
            rank: number(process, "RANK").or(derived).or(outer),
            local_rank: own_local(process).or(outer_local),
            attempt: number(process, "TORCHELASTIC_RESTART_COUNT").unwrap_or(0),
            is_worker: false,
        };
    }
    let key = |process: &Process, pid| (process.identity.pid_scope.clone(), pid);
    let ranks: HashMap<_, _> =
        processes.iter().map(|process| (key(process, process.identity.pid), process.place.rank)).collect();
    // A snapshot has 0 for both its pid and its parent's.
    for process in processes.iter_mut().filter(|process| !process.is_snapshot()) {
        let of_parent = ranks.get(&key(process, process.identity.parent_pid)).copied().flatten();
        process.place.is_worker =
            of_parent.is_some() && of_parent == process.place.rank && spawned(process).is_none();
    }
}
