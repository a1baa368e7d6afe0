//! Finds recordings, decodes them into events, and turns their addresses into names.

pub mod census;
mod changes;
mod chunk;
mod command_name;
mod decode;
mod edge;
mod event;
mod folder;
mod limits;
mod lookup;
mod packages;
mod run_record;
mod sample;
mod scopes;
mod side_file;
mod stacks;
mod symbols;
mod tail;

pub use chunk::{Chunk, ChunkError};
pub use command_name::command_name;
pub use decode::Decoder;
pub use edge::Edge;
pub use event::*;
pub use folder::{Folder, Series};
pub use lookup::Lookup;
pub use run_record::{JobStep, RunRecord, Status};
pub use sample::{CardSample, GpuProcess, LocalProcess, Sample};
pub use scopes::{ChainId, ModuleCall, ScopeId, Scopes};
pub use stacks::{Frame, Module, StackId, Stacks};
pub use symbols::Symbol;
pub use tail::Tail;
