//! The frameworks' allocators.

pub mod pytorch;
