//! Created, primary and green contexts.

use super::prelude::*;
use crate::books::contexts::{self, Kind, primary_handle};

fn create(out: Out<Handle>, device: Device) -> Result {
    answer(out, |books| books.create_context(device))
}

fn or_current(handle: Handle) -> Handle {
    if handle == 0 { contexts::top().unwrap_or(0) } else { handle }
}

fn synchronize(handle: Handle) -> Result {
    with_books(|books| {
        books.owner(or_current(handle))?;
        books.forbid_during_capture()?;
        books.progress.wait_for_all();
        books.shrink_pools();
        Ok(())
    })
}

entry_points! {
    [cuCtxCreate_v2 3020] (out: Out<Handle>, _flags: u32, device: Device) {
        create(out, device)
    }
    [cuCtxCreate_v3 11040] (out: Out<Handle>, _affinity: Unused, _count: i32, _flags: u32, device: Device) {
        create(out, device)
    }
    [cuCtxCreate_v4 12050] (out: Out<Handle>, _options: Unused, _flags: u32, device: Device) {
        create(out, device)
    }
    [cuCtxDestroy 2000, cuCtxDestroy_v2 4000] (handle: Handle) {
        with_books(|books| books.destroy_context(handle, Kind::Created))
    }
    [cuCtxAttach 2000] (out: Out<Handle>, _flags: u32) {
        answer(out, |books| {
            let handle = books.current()?.context;
            books.context(handle)?.references += 1;
            Ok(handle)
        })
    }
    [cuCtxDetach 2000] (handle: Handle) {
        with_books(|books| {
            let context = books.context(handle)?;
            if context.references > 1 {
                context.references -= 1;
                return Ok(());
            }
            books.destroy_context(handle, Kind::Created)
        })
    }

    [cuDevicePrimaryCtxRetain 7000] (out: Out<Handle>, device: Device) {
        answer(out, |books| books.retain_primary(device))
    }
    [cuDevicePrimaryCtxRelease 7000, cuDevicePrimaryCtxRelease_v2 11000] (device: Device) {
        with_books(|books| books.release_primary(device))
    }
    [cuDevicePrimaryCtxReset 7000, cuDevicePrimaryCtxReset_v2 11000] (device: Device) {
        with_books(|books| books.reset_primary(device))
    }
    [cuDevicePrimaryCtxSetFlags 7000, cuDevicePrimaryCtxSetFlags_v2 11000] (device: Device, _flags: u32) {
        with_books(|books| books.card(device).map(drop))
    }
    [cuDevicePrimaryCtxGetState 7000] (device: Device, flags: Out<u32>, active: Out<i32>) {
        put(flags, 0)?;
        answer(active, |books| books.card(device).map(|_| books.owner(primary_handle(device)).is_ok().into()))
    }

    [cuDeviceGetDevResource 12040] (device: Device, _out: Unused, _kind: u32) {
        with_books(|books| books.card(device).map(drop))
    }
    [cuDevResourceGenerateDesc 12040] (out: Out<Handle>, _resources: Unused, _count: u32) {
        answer(out, |books| Ok(books.new_handle()))
    }
    [cuGreenCtxCreate 12040] (out: Out<Handle>, _resources: Handle, device: Device, _flags: u32) {
        answer(out, |books| books.create_green_context(device))
    }
    [cuGreenCtxDestroy 12040] (handle: Handle) {
        with_books(|books| books.destroy_context(handle, Kind::Green))
    }
    [cuCtxFromGreenCtx 12040] (out: Out<Handle>, green: Handle) {
        answer(out, |books| books.owner(green).map(|_| green))
    }

    [cuCtxGetCurrent 4000] (out: Out<Handle>) { answer(out, |_| Ok(or_current(0))) }
    [cuCtxSetCurrent 4000] (handle: Handle) {
        with_books(|books| if handle == 0 { Ok(()) } else { books.context(handle).map(drop) })?;
        contexts::pop();
        if handle == 0 { Ok(()) } else { contexts::push(handle) }
    }
    [cuCtxPushCurrent 2000, cuCtxPushCurrent_v2 4000] (handle: Handle) {
        with_books(|books| books.context(handle).map(drop))?;
        contexts::push(handle)
    }
    [cuCtxPopCurrent 2000, cuCtxPopCurrent_v2 4000] (out: Out<Handle>) {
        put_if_wanted(out, contexts::pop().ok_or(INVALID_CONTEXT)?);
        Ok(())
    }
    [cuCtxGetDevice 2000] (out: Out<Device>) { answer(out, |books| Ok(books.current()?.device)) }
    [cuCtxGetDevice_v2 13000] (out: Out<Device>, handle: Handle) {
        answer(out, |books| Ok(books.owner(or_current(handle))?.device))
    }
    [cuCtxSynchronize 2000] () { synchronize(0) }
    [cuCtxSynchronize_v2 13000] (handle: Handle) { synchronize(handle) }
    [cuCtxGetId 12000] (handle: Handle, out: Out<Handle>) {
        answer(out, |books| Ok(books.owner(or_current(handle))?.context))
    }
    [cuCtxGetFlags 7000] (out: Out<u32>) { answer(out, |books| books.current().map(|_| 0)) }
    [cuCtxGetLimit 3010] (out: Out<usize>, _limit: u32) { answer(out, |books| books.current().map(|_| 1024)) }
    [cuCtxGetStreamPriorityRange 5050] (least: Out<i32>, greatest: Out<i32>) {
        put_if_wanted(least, 0);
        put_if_wanted(greatest, -5);
        need_context()
    }
    [cuCtxSetFlags 12010, cuCtxSetLimit 3010, cuCtxEnablePeerAccess 4000, cuCtxDisablePeerAccess 4000] () {
        need_context()
    }
}
