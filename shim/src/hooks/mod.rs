//! What each intercepted call means for the ledger. [`dispatch`] runs an [`Handler`] around the
//! real call, and the other modules define the effects, a family of calls each.

pub mod arrays;
mod call;
pub mod capture;
pub mod contexts;
pub mod dispatch;
pub mod graphs;
mod handler;
pub mod memory;
pub mod memory_pools;
pub mod status;
pub mod virtual_memory;

pub use call::Call;
pub use dispatch::{abandon_call, dispatch};
pub use handler::Handler;

use crate::{measure, python_callbacks};

/// Where the call in progress came from. That may be the first sight of Python, so it is asked to visit.
pub fn backtrace() -> crate::stacks::Backtrace {
    let backtrace = crate::recorder::backtrace();
    python_callbacks::request_pending_call();
    backtrace
}

pub fn reset_after_fork() {
    python_callbacks::reset_after_fork();
    capture::reset_after_fork();
    measure::reset_after_fork();
}
