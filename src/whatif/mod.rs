//! Replays a recording through the model of PyTorch's allocator, under other settings or on another card.
//!
//! [`extract`] reduces one GPU's events to a [`workload`]: the [`op`]s that the program asked for. A
//! [`simulation`] plays those to the allocator. [`validate`] requires the model to reproduce the recording,
//! and then [`replay`] runs the simulations that a [`verdict`] needs. [`ask`] does so for a whole job.

mod answer;
mod ask;
mod delayed_frees;
mod extract;
mod initial_cache;
mod memory_fraction;
mod non_torch;
mod notes;
mod op;
mod op_writer;
mod replay;
mod segments;
mod simulation;
mod source;
mod validate;
mod verdict;
mod workload;

pub use answer::{Answer, Gpu, Question, Summary};
pub use ask::ask;
pub use replay::{Prediction, Replay, Search};
pub use verdict::{LARGEST_CARD, Verdict};
