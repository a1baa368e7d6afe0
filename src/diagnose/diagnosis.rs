//! What a rule has found.

use serde::Serialize;

use super::rules::concurrency::Concurrency;
use super::rules::fragmentation::Fragmentation;
use super::rules::growing_container::{Appended, Enlarged};
use super::rules::killed::Killed;
use super::rules::memory_limit::MemoryLimit;
use super::rules::native_leak::NativeLeak;
use super::rules::not_memory::NotMemory;
use super::rules::other_library::OtherLibrary;
use super::rules::other_process::OtherProcess;
use super::rules::outlier_request::{OutlierRequest, OutlierStep};
use super::rules::reference_cycle::ReferenceCycle;
use super::rules::retained_graph::RetainedGraph;
use super::rules::stale_object::StaleObject;
use super::rules::stranded_cache::StrandedCache;
use super::rules::working_set::WorkingSet;
use super::rules::wrong_gpu::{ThreadOnFirstGpu, WrongGpu};
use super::{AllocatorSettings, ErrorFacts, Forecast, Pace};
use crate::model::{Holder, Site};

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

    /// Whether it is memory that the program holds and could do without.
    pub fn is_waste(self) -> bool {
        self.is_growth() || self == Self::StaleObject
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    /// It explains a failure.
    Cause,
    /// Waste or unbounded growth that matters.
    Warning,
    /// Bounded, tiny or undecidable.
    Note,
}

#[derive(Debug, Clone)]
pub enum Evidence {
    RetainedGraph(RetainedGraph),
    Appended(Appended),
    Enlarged(Enlarged),
    StaleObject(StaleObject),
    ReferenceCycle(ReferenceCycle),
    WorkingSet(WorkingSet),
    Concurrency(Concurrency),
    OutlierStep(OutlierStep),
    OutlierRequest(OutlierRequest),
    Fragmentation(Fragmentation),
    StrandedCache(StrandedCache),
    OtherProcess(OtherProcess),
    WrongGpu(WrongGpu),
    ThreadOnFirstGpu(ThreadOnFirstGpu),
    OtherLibrary(OtherLibrary),
    NativeLeak(NativeLeak),
    MemoryLimit(MemoryLimit),
    Killed(Killed),
    NotMemory(NotMemory),
}

#[derive(Debug, Clone)]
pub struct Diagnosis {
    pub evidence: Evidence,
    pub severity: Severity,
    pub bytes: u64,
    pub pid: u32,
    pub rank: Option<u32>,
    pub device: Option<u32>,
    /// The culprit's lines, then the failure's, then their callers.
    pub sites: Vec<Site>,
    /// How many of `sites` are the culprit's.
    pub culprit_sites: usize,
    pub holders: Vec<Holder>,
    /// The serial of the culprit's oldest tensor.
    pub since: Option<u64>,
    pub pace: Option<Pace>,
    pub forecast: Option<Forecast>,
    /// The out-of-memory error at which it was found.
    pub error: Option<ErrorFacts>,
    /// What other settings would have done about that error.
    pub settings: Option<AllocatorSettings>,
}

impl Diagnosis {
    pub fn new(evidence: Evidence, bytes: u64) -> Self {
        Self {
            evidence,
            severity: Severity::Cause,
            bytes,
            pid: 0,
            rank: None,
            device: None,
            sites: Vec::new(),
            culprit_sites: 0,
            holders: Vec::new(),
            since: None,
            pace: None,
            forecast: None,
            error: None,
            settings: None,
        }
    }

    pub fn kind(&self) -> Kind {
        match self.evidence {
            Evidence::RetainedGraph(_) => Kind::RetainedGraph,
            Evidence::Appended(_) | Evidence::Enlarged(_) => Kind::GrowingContainer,
            Evidence::StaleObject(_) => Kind::StaleObject,
            Evidence::ReferenceCycle(_) => Kind::ReferenceCycle,
            Evidence::WorkingSet(_) | Evidence::Concurrency(_) => Kind::WorkingSet,
            Evidence::OutlierStep(_) | Evidence::OutlierRequest(_) => Kind::OutlierRequest,
            Evidence::Fragmentation(_) => Kind::Fragmentation,
            Evidence::StrandedCache(_) => Kind::StrandedCache,
            Evidence::OtherProcess(_) => Kind::OtherProcess,
            Evidence::WrongGpu(_) | Evidence::ThreadOnFirstGpu(_) => Kind::WrongGpu,
            Evidence::OtherLibrary(_) => Kind::OtherLibrary,
            Evidence::NativeLeak(_) => Kind::NativeLeak,
            Evidence::MemoryLimit(_) => Kind::MemoryLimit,
            Evidence::Killed(_) => Kind::Killed,
            Evidence::NotMemory(_) => Kind::NotMemory,
        }
    }

    /// Whether it is growth that was still going on.
    pub fn is_growing(&self) -> bool {
        match &self.evidence {
            Evidence::Appended(appended) => !appended.has_stopped,
            Evidence::RetainedGraph(graph) => graph.turns > 1,
            _ => self.kind().is_growth(),
        }
    }

    pub fn add_sites(&mut self, sites: impl IntoIterator<Item = Site>) {
        for site in sites {
            if !self.sites.contains(&site) {
                self.sites.push(site);
            }
        }
    }
}
