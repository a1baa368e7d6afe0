//! How a process ended, by itself and among the others of its job.

use serde::Serialize;

use crate::trace::Status;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Ending {
    Exited(u32),
    Signalled(u32),
    Running,
    /// It became another program, which has its own recording.
    Replaced,
    /// It is gone and recorded no exit: it was killed, it crashed, or it became another program.
    Vanished,
    /// All that is known of it is a memory snapshot.
    Snapshot,
    /// It recorded no exit, and we cannot tell whether it is running or what became of it.
    #[default]
    Unknown,
}

impl From<Status> for Ending {
    fn from(status: Status) -> Self {
        match status {
            Status::Exited(code) => Self::Exited(code),
            Status::Signalled(signal) => Self::Signalled(signal),
        }
    }
}

impl Ending {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Exited(1..) | Self::Signalled(_) | Self::Vanished)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureOrder {
    FailedFirst,
    /// It failed for a reason of its own, after the first had.
    FailedLater,
    /// It failed on losing contact with another, or because its child had.
    Followed,
    /// It vanished after another had failed, as it does when its launcher ends it.
    Ended,
    #[default]
    DidNotFail,
}
