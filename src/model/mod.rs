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
mod filter;
mod history;
mod holders;
mod job;
mod ledger;
mod levels;
pub mod live;
mod loops;
mod names;
mod neighbours;
mod presence;
mod process;
mod ranks;
mod repetition;
mod replay;
mod retrace;
mod revisit;
mod trend;

pub use breakdown::{Breakdown, Group, Use};
pub use cache::{Cache, CacheSegment};
pub use changes::{Block, Change, Close, Edge, Level, Refusal, Span, Step};
pub use ending::Ending;
pub use failures::{Failed, explain_code, is_out_of_memory};
pub use fates::Fate;
pub use filter::ProcessFilter;
pub use history::{DriverLife, History, Life};
pub use holders::{CtxAttribute, Holder, HolderPath, Holders, PathStep, Worker};
pub use job::Job;
pub use ledger::Ledger;
pub use loops::{Loop, LoopFinder};
pub use names::{Names, Site};
pub use neighbours::{Neighbour, Relation, Tenancy};
pub use process::{Device, Moment, Position, Process};
pub use repetition::Repetition;
pub use retrace::Visit;
pub use trend::Course;
