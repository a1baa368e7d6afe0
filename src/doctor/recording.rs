//! What the ordinary report says about a program that the doctor has traced.

use std::path::Path;

use vramwhy_format::fact;

use super::probe::Answer;
use crate::model::{Job, Process, Site};
use crate::report::{self, At, Counts, Options};
use crate::units::{counted, size};

pub fn ensure_equal(recorded: Counts, expected: Counts) -> Answer<()> {
    let words = |it: Counts| {
        let count = counted(it.allocations, "allocation");
        format!("{count}, a peak of {} and {} left", size(it.peak_bytes), size(it.live_bytes))
    };
    if recorded == expected {
        return Ok(());
    }
    Err(format!("the recording has {}, and should have {}", words(recorded), words(expected)))
}

pub struct Recording {
    pub driver: Counts,
    pub tensors: Counts,
    pub allocation_frames: Vec<Site>,
    pub tensor_frames: Vec<Site>,
    pub holders: Vec<String>,
    /// Why there are no holders, if that is known.
    pub census_problem: Option<String>,
    pub notes: Vec<String>,
}

impl Recording {
    /// Frames and holders are those of the memory that is live `at` that moment.
    pub fn read(folder: &Path, gpu: u32, at: At) -> Answer<Self> {
        if !folder.exists() {
            return Err("the program ran, and nothing was recorded".to_owned());
        }
        let job = Job::read(folder, None).map_err(|error| format!("{error:#}"))?;
        let options = Options { details: true, ..Options::default() };
        let build = |options| report::build(&job, options).processes.pop();
        let process = build(options).ok_or("no process was recorded")?;
        let at_moment = build(Options { at: Some(at), ..options });
        let Some(device) = process.devices.iter().find(|device| device.index == gpu) else {
            return Err(format!("nothing was recorded on GPU {gpu}. {}", process.notes.join(" ")));
        };
        let devices = at_moment.iter().flat_map(|it| &it.devices).filter(|device| device.index == gpu);
        let moments = devices.flat_map(|device| device.moments.values());
        let stacks = moments.clone().flat_map(|it| it.allocations.iter().flatten()).map(|it| &it.stacks);
        let frames = stacks.flat_map(|it| it.python_stack.iter().chain(&it.native_stack));
        let blocks = moments.flat_map(|it| it.segments.iter().flatten()).flat_map(|segment| &segment.blocks);
        Ok(Self {
            driver: device.driver,
            tensors: device.tensors.counts,
            allocation_frames: frames.cloned().collect(),
            tensor_frames: blocks.clone().flat_map(|block| block.python_stack.clone()).collect(),
            holders: blocks.flat_map(|block| block.holders.clone()).collect(),
            census_problem: job.processes.last().and_then(census_problem),
            notes: process.notes.clone(),
        })
    }
}

/// The report gives this only for a process that failed.
fn census_problem(process: &Process) -> Option<String> {
    let holders = process.holders_at(process.failures.last_out_of_memory()?.moment.position);
    holders.and_then(|it| it.problem.clone()).or_else(|| process.facts.get(fact::NO_HOLDERS).cloned())
}
