//! What a recording says, with every id and difference resolved.

use std::sync::Arc;

use vramwhy_format::{Kind, Layer, MemPoolReserve, PoolTotals, Reading, Segment, Totals};

use super::{ScopeId, StackId};

#[derive(Debug, Clone, Default)]
pub struct Identity {
    pub pid: u32,
    pub parent_pid: u32,
    pub host: String,
    pub started_us: u64,
    pub loaded_us: u64,
    pub start_ticks: u64,
    pub pid_scope: String,
    pub directory: String,
    pub command: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Card {
    pub uuid: String,
    pub name: String,
    pub total: u64,
}

/// The call behind an allocation or a failure.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin {
    /// Empty for a tensor.
    pub api: Arc<str>,
    pub python: StackId,
    pub native: StackId,
}

#[derive(Debug, Clone)]
pub struct Allocation {
    pub id: u64,
    pub kind: Kind,
    pub device: Option<u32>,
    pub address: u64,
    pub size: u64,
    pub origin: Origin,
    pub born: u64,
    /// A pool's handle, or the id of the memory that a mapping shows.
    pub parent: u64,
    /// The reserved address range that a mapping lies in.
    pub range: u64,
    /// The kernel's id of the thread that made it; 0 if unknown.
    pub thread: u32,
}

/// A block in PyTorch's cache.
#[derive(Debug, Clone, Copy)]
pub struct Tensor {
    pub serial: u64,
    pub device: u32,
    pub address: u64,
    pub size: u64,
    pub requested: Option<u64>,
    pub stack: StackId,
    pub born: u64,
    pub thread: u32,
    pub scope: ScopeId,
}

impl Tensor {
    pub fn origin(&self) -> Origin {
        Origin { python: self.stack, ..Origin::default() }
    }
}

#[derive(Debug, Clone)]
pub struct Failure {
    pub layer: Layer,
    pub code: u32,
    pub kind: Kind,
    pub device: Option<u32>,
    pub size: Option<u64>,
    pub free: Option<u64>,
    pub stream: Option<u64>,
    pub origin: Origin,
    pub time: u64,
    pub thread: u32,
    pub scope: ScopeId,
}

#[derive(Debug, Clone, Default)]
pub struct Exception {
    pub name: String,
    /// Empty unless it is about memory or CUDA.
    pub message: String,
}

#[derive(Debug, Clone)]
pub enum Event {
    Process(Box<Identity>),
    Setting { name: String, value: String },
    Fact { key: String, value: String },
    Device { ordinal: u32, card: Card },
    Totals(Totals),
    Allocation(Allocation),
    Free { id: u64 },
    Segment(Segment),
    Tensor(Tensor),
    TensorFree { serial: u64 },
    PoolTotals(PoolTotals),
    Failure(Failure),
    Reading(Reading),
    MemPoolReserve(MemPoolReserve),
    Backward { stack: StackId },
    Census { number: u32 },
    PythonShutdown(Option<Exception>),
    Exit { status: u32 },
    Stopped { reason: String },
}
