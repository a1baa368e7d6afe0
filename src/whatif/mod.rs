//! Replays a recording through a model of PyTorch's caching allocator, under other settings or on
//! another card.
//!
//! [`transcribe`] reduces one GPU's events to a [`script`] of what the program asked for. A [`trial`]
//! plays that to the [`allocator`]. [`check`] holds the model to the recording, and then [`replay`] runs
//! the trials that [`judge`] wants for a verdict.

mod addresses;
mod allocator;
mod answer;
mod blocks;
mod check;
mod expandable;
mod free_list;
mod judge;
mod limit;
mod notes;
mod opening;
mod outside;
mod replay;
mod script;
mod segments;
mod settings;
mod step;
mod transcribe;
mod trial;

pub use answer::{Answer, Gpu, Question, Summary};
pub use judge::Verdict;
pub use replay::{Prediction, Replay, Search};
pub use settings::Settings;

const MIB: u64 = 1 << 20;
/// 256 TiB, which keeps every sum and address of the model in range.
pub const LARGEST_CARD: u64 = 1 << 48;
