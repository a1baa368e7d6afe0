//! PyTorch, seen through the calls that its libraries make to one another.
//!
//! A mangled name spells out the parameter types, so a PyTorch that changes them misses the hook.

mod allocator;
mod autograd;
mod errors;
mod modes;
