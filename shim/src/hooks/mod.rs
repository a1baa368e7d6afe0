//! What each intercepted call means for the ledger. [`dispatch`] runs an [`Effect`] around the
//! real call, and the other modules define the effects, a family of calls each.

pub mod arrays;
mod call;
pub mod capture;
pub mod contexts;
mod dispatch;
pub mod driver;
mod effect;
pub mod exit;
pub mod graphs;
mod measure;
pub mod memory;
pub mod pools;
mod python;
pub mod status;
pub mod torch;
pub mod torch_modes;
pub mod virtual_memory;

pub use call::Call;
pub use dispatch::{abandon_call, dispatch};
pub use effect::Effect;

/// Where the call in progress came from. That may be the first sight of Python, so it is asked to visit.
fn origin() -> crate::stacks::Origin {
    let origin = crate::recorder::origin();
    python::request_visit();
    origin
}

pub fn reset_after_fork() {
    python::reset_after_fork();
    capture::reset_after_fork();
    measure::reset_after_fork();
}
