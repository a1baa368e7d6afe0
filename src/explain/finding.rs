//! What a report says of one diagnosis.

use serde::Serialize;

use crate::diagnose::{Kind, Severity};
use crate::model::{Neighbour, Site};

/// The advice that people usually get.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum UsualRemedy {
    EmptyCache,
    ExpandableSegments,
    SmallerBatch,
}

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

/// The sentences of a finding, as they are written.
#[derive(Debug, Default)]
pub(super) struct Words {
    pub title: String,
    pub summary: Vec<String>,
    pub fix: String,
    pub advice: Vec<String>,
    pub would_not_help: Vec<UsualRemedy>,
}

impl Words {
    pub fn titled(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    /// Adds a sentence to the summary.
    pub fn say(&mut self, sentence: impl Into<String>) {
        self.summary.push(sentence.into());
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    /// Adds a sentence of advice, which claims that the program runs out of memory with each of `useless`.
    pub fn advise(&mut self, sentence: impl Into<String>, useless: &[UsualRemedy]) {
        self.advice.push(sentence.into());
        self.would_not_help.extend(useless);
    }
}
