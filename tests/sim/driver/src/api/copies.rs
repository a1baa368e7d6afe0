//! Copies and fills. Only the first few KiB move, so that a full card costs the host almost nothing.

use super::prelude::*;
use crate::books::graphs::Node;

const DEFAULT_STREAM: StreamArg = StreamArg(0);

fn copy(to: Address, from: Address, bytes: usize, stream: StreamArg, per_thread: bool) -> Result {
    if with_books(|books| books.submit(stream.id(per_thread), Node::COPY))? && bytes > 0 {
        ensure(to != 0 && from != 0)?;
        // SAFETY: device addresses are host memory, and the API requires both ranges to be valid.
        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes.min(SETTINGS.copy_limit)) };
    }
    Ok(())
}

fn fill<T: Copy>(to: Address, value: T, count: usize, stream: StreamArg, per_thread: bool) -> Result {
    if with_books(|books| books.submit(stream.id(per_thread), Node::FILL))? && count > 0 {
        ensure(to != 0 && to.is_multiple_of(align_of::<T>()))?;
        let count = count.min(SETTINGS.copy_limit / size_of::<T>());
        // SAFETY: device addresses are host memory, and the API requires the range to be valid.
        unsafe { std::slice::from_raw_parts_mut(to as *mut T, count) }.fill(value);
    }
    Ok(())
}

entry_points! {
    [cuMemcpy 4000, cuMemcpy_ptds 7000, cuMemcpyHtoD_v2 3020, cuMemcpyHtoD_v2_ptds 7000, cuMemcpyDtoH_v2 3020,
     cuMemcpyDtoH_v2_ptds 7000, cuMemcpyDtoD_v2 3020, cuMemcpyDtoD_v2_ptds 7000]
    (to: Address, from: Address, bytes: usize) {
        copy(to, from, bytes, DEFAULT_STREAM, PER_THREAD)
    }
    [cuMemcpyAsync 4000, cuMemcpyAsync_ptsz 7000, cuMemcpyHtoDAsync_v2 3020, cuMemcpyHtoDAsync_v2_ptsz 7000,
     cuMemcpyDtoHAsync_v2 3020, cuMemcpyDtoHAsync_v2_ptsz 7000, cuMemcpyDtoDAsync_v2 3020,
     cuMemcpyDtoDAsync_v2_ptsz 7000]
    (to: Address, from: Address, bytes: usize, stream: StreamArg) {
        copy(to, from, bytes, stream, PER_THREAD)
    }
    [cuMemcpyPeerAsync 4000, cuMemcpyPeerAsync_ptsz 7000]
    (to: Address, _to_context: Handle, from: Address, _from_context: Handle, bytes: usize,
     stream: StreamArg) {
        copy(to, from, bytes, stream, PER_THREAD)
    }
    [cuMemsetD8_v2 3020, cuMemsetD8_v2_ptds 7000] (to: Address, value: u8, count: usize) {
        fill(to, value, count, DEFAULT_STREAM, PER_THREAD)
    }
    [cuMemsetD32_v2 3020, cuMemsetD32_v2_ptds 7000] (to: Address, value: u32, count: usize) {
        fill(to, value, count, DEFAULT_STREAM, PER_THREAD)
    }
    [cuMemsetD8Async 3020, cuMemsetD8Async_ptsz 7000]
    (to: Address, value: u8, count: usize, stream: StreamArg) {
        fill(to, value, count, stream, PER_THREAD)
    }
    [cuMemsetD32Async 3020, cuMemsetD32Async_ptsz 7000]
    (to: Address, value: u32, count: usize, stream: StreamArg) {
        fill(to, value, count, stream, PER_THREAD)
    }
    [cuStreamWriteValue32 8000, cuStreamWriteValue32_ptsz 8000, cuStreamWriteValue32_v2 11070,
     cuStreamWriteValue32_v2_ptsz 11070]
    (stream: StreamArg, to: Address, value: u32) {
        fill(to, value, 1, stream, PER_THREAD)
    }
}
