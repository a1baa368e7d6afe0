//! The note that `vramwhy run` leaves in the folder: what it started, and how that ended.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};
use vramwhy_format::{ChunkName, identity, is_own_name, mask_arguments};

use super::sample::now_us;
use super::tasks::Step;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Exited(u32),
    Signalled(u32),
}

impl From<ExitStatus> for Status {
    fn from(status: ExitStatus) -> Self {
        status
            .signal()
            .map_or(Self::Exited(status.code().unwrap_or(0) as u32), |signal| Self::Signalled(signal as u32))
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
    pub step: Option<Step>,
    /// How many processes of the control group the kernel killed meanwhile, for lack of host memory.
    pub host_kills: Option<u64>,
}

impl RunRecord {
    pub fn new(command: &[OsString]) -> Self {
        let now_us = now_us();
        Self {
            id: ChunkName::first(&identity::host_name(), std::process::id(), now_us).process,
            command: mask_arguments(command.iter().map(|argument| argument.as_bytes())),
            pid_scope: identity::pid_scope(),
            pid: 0,
            status: None,
            started_us: now_us,
            ended_us: None,
            step: Step::from_environment(),
            host_kills: None,
        }
    }

    /// An earlier release masked less, so the command is masked again.
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let record: Self = serde_json::from_slice(bytes)?;
        Ok(Self { command: mask_arguments(&record.command), ..record })
    }

    pub fn succeeded(&self) -> bool {
        self.status == Some(Status::Exited(0))
    }

    pub fn is_file_name(name: &str) -> bool {
        name.strip_suffix(".run.json").is_some_and(is_own_name)
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        write_privately(&folder.join(format!("{}.run.json", self.id)), &serde_json::to_vec_pretty(self)?)
    }
}

/// Replaces `path` in one step, with a file that only its owner can read.
pub fn write_privately(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    draft.write_all(content)?;
    draft.persist(path)?;
    Ok(())
}
