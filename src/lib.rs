//! The `vramwhy` command.
//!
//! Data flows one way, and each stage imports only from those before it:
//! `trace` → `frameworks` → `model` → `step` → `whatif` → `diagnose` → `explain` → `report` →
//! `launch` → `doctor` → `cli`.
#![deny(unsafe_code)]

mod allocator;
mod cards;
mod check;
mod cli;
mod clock;
mod diagnose;
mod diff;
mod doctor;
mod explain;
mod export;
mod frameworks;
mod import;
mod launch;
mod model;
mod output;
mod parallel;
mod progress;
mod report;
mod step;
#[allow(unsafe_code)]
mod sys;
mod top;
mod trace;
mod units;
mod whatif;

pub use cli::main;
#[cfg(feature = "fuzz")]
pub use cli::main_with;
