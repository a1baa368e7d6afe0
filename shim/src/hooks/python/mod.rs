//! The calls that Python makes to us: a visit between two instructions, and one as it shuts down.

mod api;
mod shutdown;
mod visit;

pub use visit::{request as request_visit, reset_after_fork};
