//! What a report says of one diagnosis.

use serde::Serialize;

use super::wording::UsualRemedy;
use crate::diagnose::{Kind, Severity};
use crate::model::{Neighbour, Site};

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub title: String,
    pub summary: String,
    pub fix: String,
    /// What is known of the usual remedies.
    pub advice: Option<String>,
    /// Those with which the program is said to run out of memory still.
    pub would_not_help: Vec<UsualRemedy>,
    pub bytes: u64,
    pub bytes_per_step: Option<u64>,
    pub steps_left: Option<u64>,
    /// For growth that has gone on for a minute or more.
    pub bytes_per_hour: Option<u64>,
    pub seconds_left: Option<u64>,
    pub pid: u32,
    pub rank: Option<u32>,
    pub device: Option<u32>,
    /// The culprit's lines, then the failure's, then their callers.
    pub sites: Vec<Site>,
    pub holders: Vec<String>,
    /// The other processes that a finding is about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub neighbours: Vec<Neighbour>,
    /// How many of `sites` are the culprit's.
    #[serde(skip)]
    pub culprit_sites: usize,
    #[serde(skip)]
    pub is_out_of_memory: bool,
}
