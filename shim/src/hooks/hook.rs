//! One hooked CUDA function.

use std::ffi::CStr;

use vramwhy_format::Layer;

use super::call::is_per_thread;
use super::handler::Handler;
use crate::cuda::abi;

pub struct Hook {
    pub symbol: &'static CStr,
    /// The first `cudaVersion` for which `cuGetProcAddress` gives this variant; 0 in the runtime.
    pub since: u32,
    pub handler: Handler,
}

impl Hook {
    pub fn layer(&self) -> Layer {
        if self.since == 0 { Layer::Runtime } else { Layer::Driver }
    }

    pub fn is_per_thread(&self) -> bool {
        is_per_thread(self.symbol)
    }

    /// The name in the program's source: the headers add the suffixes.
    pub fn name(&self) -> &'static [u8] {
        let symbol = self.symbol.to_bytes();
        symbol.split(|&byte| byte == b'_').next().unwrap_or(symbol)
    }

    /// The answer to a caller that reached us by a weak reference, with no CUDA behind us.
    pub fn no_library_error(&self) -> u32 {
        if self.layer() == Layer::Runtime { abi::RUNTIME_INSUFFICIENT_DRIVER } else { abi::NO_DEVICE }
    }
}
