//! Estimates what a whole step needs, from the part of it that ran before the error.
//!
//! [`stop`] is what is known at the error, and [`pass`] finds this step and the last whole one in the history.
//! [`forward`] measures a forward pass, and [`projection`] adds the modules that have yet to run, by the sizes
//! that [`volumes`] gives them. [`estimate`] puts those together as a [`Step`], whose [`peak`] is the answer.

mod batch;
mod estimate;
mod forward;
mod need;
mod parts;
mod pass;
mod peak;
mod projection;
mod stop;
mod volumes;

pub use batch::Batch;
pub use need::CardNeed;
pub use parts::Parts;
pub use peak::{GradientsKept, Step, Work};
pub use stop::Stop;
