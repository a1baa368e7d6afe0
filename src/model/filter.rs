//! Which of a job's processes the user asked about.

use super::Process;

#[derive(Default, Clone, Copy)]
pub struct ProcessFilter {
    pub rank: Option<u32>,
    pub pid: Option<u32>,
}

impl ProcessFilter {
    pub fn is_whole_job(self) -> bool {
        self.rank.is_none() && self.pid.is_none()
    }

    pub fn includes(self, process: &Process) -> bool {
        self.rank.is_none_or(|rank| process.rank() == Some(rank))
            && self.pid.is_none_or(|pid| process.identity.pid == pid)
    }
}
