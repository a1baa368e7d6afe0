//! The process's one recording, and the way into it.

pub mod census_schedule;
mod global;
mod metadata;
mod protect;
mod state;

pub use global::{end, if_recording, is_own_recording, is_recording, note_panic, record, reset_after_fork};
pub use metadata::note_load;
pub use protect::{protect, protect_without_system_calls};
pub use state::Recorder;
