//! What a diagnosis says.

use serde::Serialize;

use crate::model::{Holder, Neighbour, Site};
use crate::units::size;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    RetainedGraph,
    GrowingContainer,
    StaleObject,
    ReferenceCycle,
    WorkingSet,
    OutlierRequest,
    Fragmentation,
    StrandedCache,
    OtherProcess,
    WrongGpu,
    OtherLibrary,
    NativeLeak,
    MemoryLimit,
    Killed,
    NotMemory,
}

impl Kind {
    /// Whether it is memory that builds up as the program runs.
    pub fn is_growth(self) -> bool {
        matches!(self, Self::RetainedGraph | Self::GrowingContainer | Self::ReferenceCycle | Self::NativeLeak)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// It explains a failure.
    Cause,
    /// Waste or unbounded growth that matters.
    Warning,
    /// Bounded, tiny or undecidable.
    Note,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub title: String,
    pub summary: String,
    pub fix: String,
    /// Which of the usual remedies would not help, and why.
    pub advice: Option<String>,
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
    /// The serial of the culprit's oldest tensor.
    #[serde(skip)]
    pub since: Option<u64>,
    /// What `bytes_per_hour` was measured over.
    #[serde(skip)]
    pub lasted_us: u64,
    /// What `bytes_per_step` is for each of.
    #[serde(skip)]
    pub step_name: &'static str,
    #[serde(skip)]
    pub is_out_of_memory: bool,
}

impl Finding {
    pub fn new(kind: Kind, bytes: u64, title: impl Into<String>) -> Self {
        Self {
            kind,
            severity: Severity::Cause,
            title: title.into(),
            summary: String::new(),
            fix: String::new(),
            advice: None,
            bytes,
            bytes_per_step: None,
            steps_left: None,
            bytes_per_hour: None,
            seconds_left: None,
            pid: 0,
            rank: None,
            device: None,
            sites: Vec::new(),
            holders: Vec::new(),
            neighbours: Vec::new(),
            culprit_sites: 0,
            since: None,
            lasted_us: 0,
            step_name: if kind == Kind::NativeLeak { "cycle" } else { "step" },
            is_out_of_memory: false,
        }
    }

    /// Adds a sentence to the summary.
    pub fn say(&mut self, sentence: impl AsRef<str>) {
        self.summary += if self.summary.is_empty() || sentence.as_ref().is_empty() { "" } else { " " };
        self.summary += sentence.as_ref();
    }

    pub fn add_sites(&mut self, sites: impl IntoIterator<Item = Site>) {
        for site in sites {
            if !self.sites.contains(&site) {
                self.sites.push(site);
            }
        }
    }

    pub fn set_holders(&mut self, holders: &[Holder]) {
        self.holders = holders.iter().map(|holder| holder.path.clone()).collect();
    }
}

/// "holds", unless `holder` has too little of `bytes` for that to be true.
pub fn holds(holder: Option<&Holder>, bytes: u64) -> String {
    match holder.filter(|holder| holder.bytes < bytes / 20 * 19) {
        Some(holder) => format!("holds {} of", size(holder.bytes)),
        None => "holds".to_owned(),
    }
}

/// A holder as the subject of a sentence.
pub fn subject(holder: Option<&Holder>) -> String {
    let Some(holder) = holder else { return "The program".to_owned() };
    match holder.owner.split_once("(): ") {
        Some((function, rest)) if !function.contains(' ') => format!("`{rest}` in {function}()"),
        _ => format!("`{}`", holder.owner),
    }
}
