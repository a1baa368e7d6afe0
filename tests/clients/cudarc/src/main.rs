//! Leaks 4 MiB, frees 8 MiB, and is refused 1 TiB.

use cudarc::driver::{CudaContext, DriverError};

fn main() -> Result<(), DriverError> {
    let stream = CudaContext::new(0)?.default_stream();
    std::mem::forget(stream.alloc_zeros::<f32>(1 << 20)?);
    drop(stream.alloc_zeros::<u8>(8 << 20)?);
    assert!(stream.alloc_zeros::<u8>(1 << 40).is_err());
    stream.synchronize()
}
