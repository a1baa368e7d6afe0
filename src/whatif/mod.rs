//! Replays a recording through a model of PyTorch's caching allocator, under other settings or on
//! another card.
//!
//! [`transcribe`] reduces one GPU's events to a [`script`] of what the program asked for. A [`trial`]
//! plays that to the allocator. [`check`] holds the model to the recording, and then [`replay`] runs
//! the trials that [`judge`] wants for a verdict.

mod answer;
mod ask;
mod check;
mod judge;
mod limit;
mod notes;
mod opening;
mod outside;
mod replay;
mod script;
mod segments;
mod source;
mod step;
mod transcribe;
mod trial;
mod writer;

pub use answer::{Answer, Gpu, Question, Summary};
pub use ask::ask;
pub use judge::{LARGEST_CARD, Verdict};
pub use replay::{Prediction, Replay, Search};
