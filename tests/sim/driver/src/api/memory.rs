//! Plain, pitched, managed and pinned memory.

use super::prelude::*;
use crate::books::allocations::{Kind, Width};
use crate::books::round_up;

const PITCH_ALIGNMENT: usize = 512;

/// Returns the address and the pitch.
fn allocate_rows(
    row_bytes: usize,
    rows: usize,
    element_bytes: u32,
    width: Width,
) -> Result<(Address, usize)> {
    ensure(matches!(element_bytes, 4 | 8 | 16))?;
    let pitch = round_up(row_bytes, PITCH_ALIGNMENT)?;
    Ok((with_books(|books| books.allocate(pitch.saturating_mul(rows), width))?, pitch))
}

fn free(address: Address) -> Result {
    with_books(|books| {
        books.forbid_during_capture()?;
        books.free_device_memory(address)
    })
}

fn allocate_pinned(out: Out<Address>, bytes: usize) -> Result {
    answer(out, |books| books.allocate_off_card(bytes, Kind::Pinned, Width::Bits64))
}

fn free_bytes() -> Result<usize> {
    with_books(|books| {
        let card = books.card(books.current()?.device)?;
        books.forbid_during_capture()?;
        Ok(books.account().free(card))
    })
}

entry_points! {
    [cuMemAlloc 2000] (out: Out<u32>, bytes: u32) {
        answer(out, |books| Ok(books.allocate(bytes as usize, Width::Bits32)? as u32))
    }
    [cuMemAlloc_v2 3020] (out: Out<Address>, bytes: usize) {
        answer(out, |books| books.allocate(bytes, Width::Bits64))
    }
    [cuMemAllocPitch 2000] (out: Out<u32>, pitch: Out<u32>, row_bytes: u32, rows: u32, element_bytes: u32) {
        let (out, pitch) = (required(out)?, required(pitch)?);
        let wide = allocate_rows(row_bytes as usize, rows as usize, element_bytes, Width::Bits32)?;
        (*out, *pitch) = (wide.0 as u32, wide.1 as u32);
        Ok(())
    }
    [cuMemAllocPitch_v2 3020]
    (out: Out<Address>, pitch: Out<usize>, row_bytes: usize, rows: usize, element_bytes: u32) {
        let (out, pitch) = (required(out)?, required(pitch)?);
        (*out, *pitch) = allocate_rows(row_bytes, rows, element_bytes, Width::Bits64)?;
        Ok(())
    }
    [cuMemAllocManaged 6000] (out: Out<Address>, bytes: usize, _flags: u32) {
        answer(out, |books| books.allocate_off_card(bytes, Kind::Managed, Width::Bits64))
    }
    [cuMemFree 2000] (address: u32) { free(address as Address) }
    [cuMemFree_v2 3020] (address: Address) { free(address) }
    [cuMemAdvise 8000, cuMemAdvise_v2 12020, cuMemPrefetchAsync 8000, cuMemPrefetchAsync_ptsz 8000,
     cuMemPrefetchAsync_v2 12020, cuMemPrefetchAsync_v2_ptsz 12020] () {
        need_context()
    }

    [cuMemGetInfo 2000] (free: Out<u32>, total: Out<u32>) {
        put_if_wanted(free, free_bytes()?.try_into().unwrap_or(u32::MAX));
        put_if_wanted(total, SETTINGS.card_bytes.try_into().unwrap_or(u32::MAX));
        Ok(())
    }
    [cuMemGetInfo_v2 3020] (free: Out<usize>, total: Out<usize>) {
        put_if_wanted(free, free_bytes()?);
        put_if_wanted(total, SETTINGS.card_bytes);
        Ok(())
    }

    [cuMemAllocHost 2000] (out: Out<Address>, bytes: u32) { allocate_pinned(out, bytes as usize) }
    [cuMemAllocHost_v2 3020] (out: Out<Address>, bytes: usize) { allocate_pinned(out, bytes) }
    [cuMemHostAlloc 2020] (out: Out<Address>, bytes: usize, _flags: u32) { allocate_pinned(out, bytes) }
    [cuMemFreeHost 2000] (address: Address) {
        with_books(|books| {
            books.forbid_during_capture()?;
            books.free(address, |kind| kind == Kind::Pinned)
        })
    }
    [cuMemHostRegister 4000, cuMemHostRegister_v2 6050] (address: Address, bytes: usize, _flags: u32) {
        with_books(|books| books.register(address, bytes))
    }
    [cuMemHostUnregister 4000] (address: Address) {
        with_books(|books| books.free(address, |kind| kind == Kind::Registered).or(Err(NOT_REGISTERED)))
    }
    [cuMemHostGetDevicePointer_v2 3020] (out: Out<Address>, address: Address, _flags: u32) {
        answer(out, |books| books.containing(address).map(|_| address).ok_or(INVALID_VALUE))
    }
}
