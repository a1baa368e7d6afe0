//! Starts a command with the shim preloaded, records how it ended, and prints its report.

mod folders;
mod library;
mod local_process;
mod oom_kills;
mod orphans;
mod proc_status;
mod run;
mod sampler;
mod sentinel;
mod signals;
mod summary;
mod tasks;

pub use folders::latest_run;
pub use library::{install_library, preload_list, temporary_library};
pub use run::run;
pub use sampler::{SUBCOMMAND as SAMPLER_SUBCOMMAND, sample_until_input_ends};
pub use sentinel::{SUBCOMMAND as SENTINEL_SUBCOMMAND, run_sentinel};
