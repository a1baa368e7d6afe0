//! The memory calls whose arguments or edge cases differ from the driver's.

use crate::driver::Driver;
use crate::prelude::*;

const PITCH_ELEMENT_BYTES: u32 = 16;
const MANAGED_MEMORY: u32 = 3;

#[repr(C)]
#[derive(Clone, Copy)]
struct Extent {
    width: usize,
    height: usize,
    depth: usize,
}

#[repr(C)]
struct PitchedPointer {
    address: Address,
    pitch: usize,
    width: usize,
    height: usize,
}

#[repr(C)]
struct ChannelFormat {
    bits: [u32; 4],
    kind: u32,
}

#[repr(C)]
#[derive(Default)]
struct PointerAttributes {
    memory_type: u32,
    device: Device,
    device_address: Address,
    host_address: Address,
}

/// Unlike the driver, the runtime answers a request for nothing with a null pointer.
fn allocate(out: Out<Address>, bytes: usize, call: impl FnOnce(&Driver, Out<Address>) -> Result) -> Result {
    let driver = with_context(false)?;
    if bytes == 0 { put(out, 0) } else { call(driver, out) }
}

/// Freeing null only makes the context, which is why programs do it.
fn free(handle: usize, call: fn(&Driver, usize) -> Result) -> Result {
    let driver = with_context(false)?;
    if handle == 0 { Ok(()) } else { call(driver, handle) }
}

fn allocate_rows(out: Out<Address>, pitch: Out<usize>, row_bytes: usize, rows: usize) -> Result {
    let size = row_bytes.min(rows);
    allocate(out, size, |driver, out| {
        driver.cuMemAllocPitch(out, pitch, row_bytes, rows, PITCH_ELEMENT_BYTES)
    })
}

fn shape_of(format: In<ChannelFormat>, extent: Extent, flags: u32) -> Result<ArrayShape> {
    let ChannelFormat { bits, kind } = required(format)?;
    let format = match (kind, bits[0]) {
        (0, 8 | 16 | 32) => 0x08 + (bits[0] / 8).ilog2(), // signed
        (1, 8 | 16 | 32) => 0x01 + (bits[0] / 8).ilog2(), // unsigned
        (2, 16 | 32) => bits[0],                          // floating
        _ => return Err(INVALID_VALUE),
    };
    let channels = bits.iter().filter(|&&bits| bits > 0).count() as u32;
    Ok(ArrayShape {
        width: extent.width,
        height: extent.height,
        depth: extent.depth,
        format,
        channels,
        flags,
    })
}

entry_points! {
    [cudaMalloc] (out: Out<Address>, bytes: usize) {
        allocate(out, bytes, |driver, out| driver.cuMemAlloc(out, bytes))
    }
    [cudaMallocManaged] (out: Out<Address>, bytes: usize, flags: u32) {
        allocate(out, bytes, |driver, out| driver.cuMemAllocManaged(out, bytes, flags))
    }
    [cudaMallocHost] (out: Out<Address>, bytes: usize) {
        allocate(out, bytes, |driver, out| driver.cuMemHostAlloc(out, bytes, 0))
    }
    [cudaHostAlloc] (out: Out<Address>, bytes: usize, flags: u32) {
        allocate(out, bytes, |driver, out| driver.cuMemHostAlloc(out, bytes, flags))
    }
    [cudaMallocPitch] (out: Out<Address>, pitch: Out<usize>, row_bytes: usize, rows: usize) {
        allocate_rows(out, pitch, row_bytes, rows)
    }
    [cudaMalloc3D] (out: Out<PitchedPointer>, extent: Extent) {
        let out = required(out)?;
        (out.width, out.height) = (extent.width, extent.height);
        let rows = extent.height.saturating_mul(extent.depth);
        allocate_rows(Some(&mut out.address), Some(&mut out.pitch), extent.width, rows)
    }
    [cudaFree] (address: Address) { free(address, Driver::cuMemFree) }
    [cudaFreeHost] (address: Address) { free(address, Driver::cuMemFreeHost) }

    [cudaMallocArray] (out: Out<Handle>, format: In<ChannelFormat>, width: usize, height: usize, flags: u32) {
        let shape = shape_of(format, Extent { width, height, depth: 0 }, flags)?;
        with_context(false)?.cuArray3DCreate(out, Some(&shape))
    }
    [cudaMalloc3DArray] (out: Out<Handle>, format: In<ChannelFormat>, extent: Extent, flags: u32) {
        with_context(false)?.cuArray3DCreate(out, Some(&shape_of(format, extent, flags)?))
    }
    [cudaMallocMipmappedArray]
    (out: Out<Handle>, format: In<ChannelFormat>, extent: Extent, levels: u32, flags: u32) {
        with_context(false)?.cuMipmappedArrayCreate(out, Some(&shape_of(format, extent, flags)?), levels)
    }
    [cudaFreeArray] (array: Handle) { free(array, Driver::cuArrayDestroy) }
    [cudaFreeMipmappedArray] (array: Handle) { free(array, Driver::cuMipmappedArrayDestroy) }

    [cudaPointerGetAttributes] (out: Out<PointerAttributes>, address: Address) {
        let (mut found, mut managed) = (PointerAttributes::default(), 0u32);
        let mut attributes = [2, 9, 3, 4, 8];
        let mut outs = [
            (&raw mut found.memory_type).cast(),
            (&raw mut found.device).cast(),
            (&raw mut found.device_address).cast(),
            (&raw mut found.host_address).cast(),
            (&raw mut managed).cast(),
        ];
        let (attributes, outs) = (attributes.as_mut_slice(), outs.as_mut_slice());
        let count = attributes.len() as u32;
        initialized(false)?.cuPointerGetAttributes(count, attributes.into(), outs.into(), address)?;
        if managed != 0 {
            found.memory_type = MANAGED_MEMORY;
        }
        put(out, found)
    }

    [cudaMemcpy, cudaMemcpy_ptds] (to: Address, from: Address, bytes: usize) {
        with_context(PER_THREAD)?.cuMemcpyAsync(to, from, bytes, 0)
    }
    [cudaMemcpyAsync, cudaMemcpyAsync_ptsz]
    (to: Address, from: Address, bytes: usize, _kind: u32, stream: Handle) {
        with_context(PER_THREAD)?.cuMemcpyAsync(to, from, bytes, stream)
    }
    [cudaMemcpyPeerAsync]
    (to: Address, _to_device: Device, from: Address, _from_device: Device, bytes: usize, stream: Handle) {
        with_context(false)?.cuMemcpyAsync(to, from, bytes, stream)
    }
    // Only the first row moves.
    [cudaMemcpy2DAsync, cudaMemcpy2DAsync_ptsz]
    (to: Address, _to_pitch: usize, from: Address, _from_pitch: usize, row_bytes: usize, rows: usize,
     _kind: u32,
     stream: Handle) {
        with_context(PER_THREAD)?.cuMemcpyAsync(to, from, row_bytes * rows.min(1), stream)
    }
    [cudaMemset, cudaMemset_ptds] (to: Address, value: i32, bytes: usize) {
        with_context(PER_THREAD)?.cuMemsetD8Async(to, value as u8, bytes, 0)
    }
    [cudaMemsetAsync, cudaMemsetAsync_ptsz] (to: Address, value: i32, bytes: usize, stream: Handle) {
        with_context(PER_THREAD)?.cuMemsetD8Async(to, value as u8, bytes, stream)
    }
    [cudaMemcpyToSymbol, cudaMemAdvise, cudaMemPrefetchAsync, cudaMemPrefetchAsync_ptsz] () {
        with_context(false).map(drop)
    }
}
