//! The assembly between a caller and the shim, which passes a call's arguments on untouched, whatever
//! their types. Hooked functions take only integers, pointers and structs of those.

mod entry;
mod export;
mod import;

pub use entry::CallFrame;
pub(crate) use entry::entry_point;
pub use export::NextDefinition;
pub(crate) use export::{export, observe, routed_function};
pub(crate) use import::observed_import;
pub use import::{Import, redirect};
