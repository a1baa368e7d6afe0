//! The modes of PyTorch that a thread was in when it made a tensor.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Modes {
    pub grad: bool,
    pub inference: bool,
    /// Whether `torch.autocast` is on for CUDA.
    pub autocast: bool,
}

impl Modes {
    #[inline]
    pub fn to_bits(self) -> u32 {
        u32::from(self.grad) | u32::from(self.inference) << 1 | u32::from(self.autocast) << 2
    }

    pub fn from_bits(bits: u32) -> Self {
        Self { grad: bits & 1 != 0, inference: bits & 2 != 0, autocast: bits & 4 != 0 }
    }
}
