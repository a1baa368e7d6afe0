//! What the simulated driver, runtime and NVML share: the cards, their settings and CUDA's C types.

pub mod abi;
pub mod cards;
pub mod settings;
pub mod status;
pub mod usage;

pub const MIB: usize = 1 << 20;
