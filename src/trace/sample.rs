//! What NVML and /proc say about the cards of one node at one instant.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sample {
    /// When the queries began and ended, in microseconds of Unix time.
    pub time_us: u64,
    pub until_us: u64,
    pub pid_scope: String,
    pub cards: Vec<CardSample>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CardSample {
    pub uuid: String,
    pub total: Option<u64>,
    pub free: Option<u64>,
    #[serde(rename = "tenants")]
    pub processes: Vec<GpuProcess>,
}

/// A process on a card. In a container its pid may be the host's, and mean nothing here.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GpuProcess {
    pub pid: u32,
    pub bytes: Option<u64>,
    /// The process that has that pid here, unless it plainly is not using a GPU.
    pub local: Option<LocalProcess>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LocalProcess {
    pub command: String,
    pub start_ticks: u64,
    pub started_us: u64,
    pub is_same_user: bool,
    /// The id of the `vramwhy run` that it descends from.
    pub run: Option<String>,
}
