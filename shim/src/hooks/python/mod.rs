//! The calls that Python makes to us: a visit between two instructions, one as PyTorch raises an
//! error, and one as it shuts down.

mod api;
mod raise;
mod shutdown;
mod visit;

pub use raise::watch as watch_errors;
pub use visit::{request as request_visit, reset_after_fork};
