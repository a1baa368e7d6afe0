//! Several `vramwhy run` commands that are one job, as under srun or mpirun. The last of them to
//! end prints the job's report.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use vramwhy_format::{file_name, identity};

use crate::trace::{JobStep, RunRecord};

/// Launchers of one job with no name for it start within this long of each other.
const START_SPREAD_US: u64 = 600_000_000;

/// The job step that the environment says this command is a task of.
pub fn job_step() -> Option<JobStep> {
    let get = |name: &str| std::env::var(name).ok();
    let step = |name: String, tasks: String| JobStep {
        name: name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect(),
        tasks: tasks.parse().ok(),
    };
    // mpirun inside an allocation is itself in a Slurm step, so it comes first.
    if let Some(tasks) = get("OMPI_COMM_WORLD_SIZE")
        && let Some(name) = get("PMIX_NAMESPACE").or_else(|| get("OMPI_MCA_ess_base_jobid"))
    {
        return Some(step(format!("mpi-{name}"), tasks));
    }
    // A step of one task may be an interactive shell, whose commands are separate jobs.
    let tasks = get("SLURM_STEP_NUM_TASKS").filter(|tasks| tasks != "1")?;
    Some(step(format!("slurm-{}-{}", get("SLURM_JOB_ID")?, get("SLURM_STEP_ID")?), tasks))
}

/// The runs of the job, if this task is the one to print their report. To be called once `own` has been
/// saved with its status. `others` is every record in the folder.
pub fn claim_report(folder: &Path, own: &RunRecord, mut others: Vec<RunRecord>) -> Option<Vec<RunRecord>> {
    others.retain(|run| run.id != own.id);
    let mut job = vec![own.clone()];
    // A task that overlaps any task of the job belongs to it, even if it did not overlap this one.
    let mut next = 0;
    while let Some(member) = job.get(next).cloned() {
        job.extend(others.extract_if(.., |other| are_one_job(&member, other)));
        next += 1;
    }
    let expected = own.step.as_ref().and_then(|step| step.tasks).unwrap_or(1);
    // A step's tasks need not all be traced, so a failure is never left for a task that may not come.
    let more_are_coming = job.len() < expected && own.succeeded();
    if more_are_coming || job.iter().any(is_running) {
        return None;
    }
    if job.len() > 1 {
        // Two tasks that end together both get this far, and only one can create the marker.
        let marker = folder.join(file_name::reported(job.iter().map(|run| &run.id).max()?, job.len()));
        let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(marker);
        if created.is_err_and(|error| error.kind() == std::io::ErrorKind::AlreadyExists) {
            return None;
        }
    }
    Some(job)
}

fn is_running(run: &RunRecord) -> bool {
    run.status.is_none()
        && (run.pid_scope != identity::pid_scope() || identity::start_ticks(run.pid).is_some())
}

fn are_one_job(one: &RunRecord, other: &RunRecord) -> bool {
    let ends_after =
        |run: &RunRecord, time| run.ended_us.map_or_else(|| is_running(run), |ended| ended >= time);
    let started_together = one.started_us.abs_diff(other.started_us) < START_SPREAD_US;
    match (&one.step, &other.step) {
        (None, None) => {
            started_together && ends_after(one, other.started_us) && ends_after(other, one.started_us)
        }
        (mine, theirs) => mine == theirs && started_together,
    }
}
