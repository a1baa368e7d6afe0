//! What was true at any moment of a process: the driver's ledger, PyTorch's segments, and how the
//! two add up to the card.

mod breakdown;
mod by_device;
mod cache;
mod cards;
mod changes;
mod ending;
mod failures;
mod fates;
mod history;
mod holders;
mod job;
mod ledger;
mod levels;
mod libraries;
pub mod live;
mod names;
mod neighbours;
mod presence;
mod process;
mod ranks;
mod repetition;
mod replay;
mod retrace;
mod revisit;
mod steps;
mod trend;

pub use breakdown::{Breakdown, Group, Use};
pub use cache::{Cache, CacheSegment};
pub use changes::{Block, Change, Close, Edge, Level, Refusal, Span, Step};
pub use ending::Ending;
pub use failures::{Failed, explain_code, is_out_of_memory};
pub use fates::Fate;
pub use history::{DriverLife, History, Life};
pub use holders::{Holder, Holders, Role};
pub use job::Job;
pub use ledger::Ledger;
pub use libraries::{BULK_COPIERS, PYTORCH, is_loading_a_file, is_torch_allocator, keeps_own_pool};
pub use names::{Names, Site};
pub use neighbours::{Neighbour, Relation, Tenancy};
pub use process::{Device, Moment, Position, Process};
pub use repetition::Repetition;
pub use retrace::Visit;
pub use steps::Rhythm;
pub use trend::Course;
