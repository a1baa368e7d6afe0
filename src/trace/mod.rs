//! Finds recordings, decodes them into events, and turns their addresses into names.

pub mod census;
mod changes;
mod chunk;
mod decode;
mod event;
mod folder;
mod limits;
mod lookup;
mod stacks;
mod symbols;
mod tail;

pub use chunk::{Chunk, ChunkError};
pub use decode::Decoder;
pub use event::*;
pub use folder::{Folder, Series};
pub use lookup::Lookup;
pub use stacks::{Frame, Module, StackId, Stacks};
pub use symbols::Symbol;
pub use tail::Tail;
