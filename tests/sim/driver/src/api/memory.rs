//! Plain, pitched, managed and pinned memory.

use super::prelude::*;
use crate::books::allocations::Kind;
use crate::books::round_up;

const PITCH_ALIGNMENT: usize = 512;

fn allocate_pinned(out: Out<Address>, bytes: usize) -> Result {
    answer(out, |books| books.allocate_off_card(bytes, Kind::Pinned))
}

entry_points! {
    [cuMemAlloc_v2 3020] (out: Out<Address>, bytes: usize) {
        answer(out, |books| books.allocate(bytes))
    }
    [cuMemAllocPitch_v2 3020]
    (out: Out<Address>, pitch: Out<usize>, row_bytes: usize, rows: usize, element_bytes: u32) {
        let (out, pitch) = (required(out)?, required(pitch)?);
        ensure(matches!(element_bytes, 4 | 8 | 16))?;
        let padded_row = round_up(row_bytes, PITCH_ALIGNMENT)?;
        *out = with_books(|books| books.allocate(padded_row.saturating_mul(rows)))?;
        *pitch = padded_row;
        Ok(())
    }
    [cuMemAllocManaged 6000] (out: Out<Address>, bytes: usize, _flags: u32) {
        answer(out, |books| books.allocate_off_card(bytes, Kind::Managed))
    }
    [cuMemFree_v2 3020] (address: Address) {
        with_books(|books| {
            books.forbid_during_capture()?;
            books.free_device_memory(address)
        })
    }
    [cuMemAdvise 8000, cuMemAdvise_v2 12020, cuMemPrefetchAsync 8000, cuMemPrefetchAsync_ptsz 8000,
     cuMemPrefetchAsync_v2 12020, cuMemPrefetchAsync_v2_ptsz 12020] () {
        need_context()
    }

    [cuMemGetInfo_v2 3020] (free: Out<usize>, total: Out<usize>) {
        let free_bytes = with_books(|books| {
            let card = books.card(books.current()?.device)?;
            books.forbid_during_capture()?;
            Ok(books.account().free(card))
        })?;
        put_if_wanted(free, free_bytes);
        put_if_wanted(total, SETTINGS.card_bytes);
        Ok(())
    }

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
