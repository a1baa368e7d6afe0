//! What would make a step fit.

mod effects;
mod search;
mod setup;
mod sizing;

pub use search::Remedy;
pub use setup::{InUse, Setup};
pub use sizing::Sizing;
