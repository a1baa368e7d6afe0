//! What the shim knows of CUDA's ABI, and what it asks of the driver.

pub mod abi;
pub mod capture;
pub mod query;
