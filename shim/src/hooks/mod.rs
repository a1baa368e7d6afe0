//! What each intercepted CUDA call means for the ledger. [`dispatch`] runs a [`Handler`] around the
//! real call. The public modules define the handlers, for a family of calls each.

pub mod arrays;
mod call;
pub mod capture;
pub mod contexts;
mod dispatch;
mod failures;
pub mod graphs;
mod handler;
mod hook;
mod location;
pub mod memory;
pub mod memory_pools;
pub mod status;
pub mod virtual_memory;

pub use call::Call;
pub use dispatch::{abandon_call, dispatch};
pub use handler::Handler;
pub use hook::Hook;
