//! The record that `vramwhy run` leaves in the folder: what it started, and how that ended.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};
use vramwhy_format::{file_name, mask_arguments};

use super::side_file::write_privately;

/// What srun or mpirun says about the job that a `vramwhy run` is one task of.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobStep {
    pub name: String,
    pub tasks: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Exited(u32),
    Signalled(u32),
}

impl From<ExitStatus> for Status {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(signal) => Self::Signalled(signal as u32),
            None => Self::Exited(status.code().unwrap_or(0) as u32),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunRecord {
    /// Given to the job as `VRAMWHY_RUN`.
    pub id: String,
    pub command: Vec<String>,
    pub pid_scope: String,
    pub pid: u32,
    /// `None` until the command has ended.
    pub status: Option<Status>,
    /// In microseconds of Unix time.
    pub started_us: u64,
    pub ended_us: Option<u64>,
    pub step: Option<JobStep>,
    /// How many processes of the control group the kernel killed meanwhile, for lack of host memory.
    pub host_kills: Option<u64>,
}

impl RunRecord {
    /// An earlier release masked less, so the command is masked again.
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let record: Self = serde_json::from_slice(bytes)?;
        Ok(Self { command: mask_arguments(&record.command), ..record })
    }

    pub fn succeeded(&self) -> bool {
        self.status == Some(Status::Exited(0))
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        write_privately(&folder.join(file_name::run_record(&self.id)), &serde_json::to_vec_pretty(self)?)
    }
}
