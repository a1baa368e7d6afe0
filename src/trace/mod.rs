//! Finds recordings, decodes them into events, and turns their addresses into names.

pub mod census;
mod changes;
mod chunk;
mod decode;
mod edge;
mod event;
mod folder;
mod limits;
mod lookup;
mod packages;
mod scopes;
mod stacks;
mod symbols;
mod tail;

pub use chunk::{Chunk, ChunkError};
pub use decode::Decoder;
pub use edge::Edge;
pub use event::*;
pub use folder::{Folder, Series};
pub use lookup::Lookup;
pub use scopes::{ChainId, ModuleCall, ScopeId, Scopes};
pub use stacks::{Frame, Module, StackId, Stacks};
pub use symbols::Symbol;
pub use tail::Tail;
