//! The calls that Python makes to us: a visit between two instructions, one as PyTorch raises an
//! error, and one as it shuts down.

pub mod api;
mod atexit;
mod pending_call;

pub use pending_call::{request as request_pending_call, reset_after_fork};
