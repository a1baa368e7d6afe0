//! What the shim knows of the CUDA driver, and asks of it.

pub mod query;
