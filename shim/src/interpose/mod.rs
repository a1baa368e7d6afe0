//! Gets between the program and CUDA by each of its three routes: exported symbols ([`exports`]),
//! `dlsym` ([`dlsym`]) and `cuGetProcAddress` ([`proc_address`]). All of them end in one piece of
//! assembly ([`entry`]) that passes the caller's arguments on untouched, whatever their types.

mod dlsym;
mod entry;
pub mod exit;
mod exports;
mod observed;
pub mod proc_address;
mod sanitizers;
mod table;
mod thunks;
mod variables;

pub use entry::Frame;
pub use table::{Hook, c_name};

pub fn prepare() {
    observed::prepare();
    if !thunks::is_first_copy() {
        // The copy before this one in LD_PRELOAD sees every call already.
        crate::guard::disable();
    }
}
