//! Virtual memory management. Physical memory lives until it has no handle and no mapping, so
//! counting creates against releases is not enough.

use vramwhy_format::Kind;

use super::call::Call;
use super::handler::{Family, Handler, Request};
use super::location;
use crate::cuda::query;
use crate::ledger::{Namespace, Region, RemovedObject};
use crate::recorder::{self, Recorder};
use crate::{measure, pools};

/// The entry that a handle value names now.
pub fn entry_of(recorder: &Recorder, handle: u64) -> Option<u64> {
    recorder.objects.handles.get(&handle)?.last().copied()
}

/// The entry of the memory that is mapped at `address`.
fn mapped_at(recorder: &Recorder, address: u64) -> Option<u64> {
    let mapping =
        *recorder.driver.overlapping(Namespace::Mapping, address..address.saturating_add(1)).first()?;
    Some(recorder.driver.get(mapping)?.parent)
}

/// # Safety
/// The call must be a successful `(&handle, ...)`.
unsafe fn add_handle(call: &Call<'_>, kind: Kind, device: Option<u32>, size: u64) {
    // SAFETY: the caller's promise.
    let handle = unsafe { call.output(0) };
    call.record(|recorder, entry| {
        let mut entry = entry.of(kind, device, size);
        entry.allocation.address = handle;
        let id = recorder.add(entry);
        recorder.objects.handles.entry(handle).or_default().push(id);
    });
}

/// The device comes from the properties: `cuMemCreate` needs no current context.
///
/// # Safety
/// The call must be a `cuMemCreate` whose properties the driver has accepted.
unsafe fn kind_and_device(call: &Call<'_>) -> (Kind, Option<u32>) {
    // SAFETY: the caller's promise.
    let location = unsafe { location::in_physical_properties(call, 2) };
    location.map_or((Kind::Unknown, None), |location| location.describe(Kind::Physical))
}

/// `(&handle, size, &properties, flags)`.
pub const CREATE: Handler = Handler::allocating(
    |call| {
        // SAFETY: the call has read the properties.
        let (kind, device) = unsafe { kind_and_device(call) };
        // SAFETY: the call has written the handle.
        unsafe { add_handle(call, kind, device, call.number(1)) };
        if let Some(device) = device {
            measure::identify(device);
        }
    },
    |call, is_valid| {
        // SAFETY: the properties are read only if they are known to be valid.
        let (kind, device) = if is_valid { unsafe { kind_and_device(call) } } else { (Kind::Unknown, None) };
        Request { kind, size: Some(call.number(1)), device }
    },
);

/// An imported handle, or a multicast one, whose storage is memory that is counted already.
pub const BORROW: Handler = Handler::after(Family::Allocate, |call| {
    // SAFETY: the call has written the handle.
    unsafe { add_handle(call, Kind::Borrowed, query::current_device(), 0) }
});

/// `(&handle, address)`, where the address may be anywhere inside a mapping.
pub const RETAIN: Handler = Handler::informational(|call| {
    // SAFETY: the call has written the handle.
    let handle = unsafe { call.output(0) };
    recorder::if_recording(|recorder| {
        if let Some(memory) = mapped_at(recorder, call.number(1)) {
            recorder.driver.retain(memory);
            recorder.objects.handles.entry(handle).or_default().push(memory);
        }
    });
});

pub const RELEASE: Handler = Handler::freeing(|call, undo| {
    let handle = call.number(0);
    recorder::if_recording(|recorder| {
        let references = recorder.objects.handles.get_mut(&handle)?;
        let id = references.pop()?;
        if references.is_empty() {
            recorder.objects.handles.remove(&handle);
        }
        undo.removed_object = Some(RemovedObject::Handle { value: handle, entry: id });
        recorder.release(id, undo);
        Some(())
    });
});

/// `(address, size, offset, handle, flags)`.
pub const MAP: Handler = Handler::after(Family::Resize, |call| {
    let address = call.number(0);
    let size = call.number(1);
    call.record(|recorder, entry| {
        let memory = entry_of(recorder, call.number(3));
        let device = memory.and_then(|id| recorder.driver.get(id)?.device);
        let mut entry = entry.of(Kind::Mapping, device, size).at(Namespace::Mapping, address);
        if let Some((&start, &len)) = recorder.objects.address_ranges.range(..=address).next_back()
            && address - start < len
        {
            entry.allocation.range = start;
        }
        entry.allocation.parent = memory.unwrap_or(0);
        entry.keeps.extend(memory);
        recorder.add(entry);
        recorder.driver.claim_if_remapped(address..address.saturating_add(size), &mut recorder.journal);
    });
    pools::expect_segment();
});

/// `(address, size)`, which may span many mappings.
pub const UNMAP: Handler = Handler::freeing(|call, undo| {
    let range = call.number(0)..call.number(0).saturating_add(call.number(1));
    recorder::if_recording(|recorder| {
        for id in recorder.driver.overlapping(Namespace::Mapping, range) {
            recorder.release(id, undo);
        }
    });
});

/// `(&address, size, ...)`. Addresses cost nothing, but they say which mappings can be neighbours.
pub const RESERVE: Handler = Handler {
    request: Some(|call, _| Request { kind: Kind::AddressSpace, size: Some(call.number(1)), device: None }),
    ..Handler::after(Family::Other, |call| {
        // SAFETY: the call has written the address.
        let start = unsafe { call.output(0) };
        recorder::record(|recorder| recorder.objects.address_ranges.insert(start, call.number(1)));
    })
};

pub const UNRESERVE: Handler = Handler {
    before: Some(|call, undo| {
        let start = call.number(0);
        let size = recorder::if_recording(|recorder| {
            recorder.driver.unmapped.remove(start..start.saturating_add(call.number(1)));
            recorder.objects.address_ranges.remove(&start)
        });
        undo.removed_object = size.flatten().map(|size| RemovedObject::AddressRange { start, size });
    }),
    ..Handler::informational(|_| ())
};

/// Has `owner` keep `memory` alive for `region`, in place of whatever backed that before.
pub fn set_backing(recorder: &mut Recorder, owner: u64, region: Region, memory: Option<u64>) {
    let replaced = recorder.objects.backing.remove(&(owner, region));
    if let Some(memory) = memory {
        recorder.objects.backing.insert((owner, region), memory);
        recorder.driver.keep(owner, memory);
    }
    if let Some(replaced) = replaced {
        recorder.driver.stop_keeping(owner, replaced, &mut recorder.journal);
    }
    let driver = &recorder.driver;
    recorder.objects.backing.retain(|&(owner, _), _| driver.get(owner).is_some());
}

/// Regions sort as their offsets do.
fn multicast_region(device: u32, offset: u64) -> Region {
    [device, (offset >> 32) as u32, offset as u32, 0, 0, 0, 0, 0, 0]
}

/// `(multicast, offset, handle or address, ...)`. `OFFSET` is 2 in the variants that put a device first.
pub const fn bind_multicast<const OFFSET: usize, const BY_ADDRESS: bool>() -> Handler {
    Handler::after(Family::Resize, |call| {
        recorder::if_recording(|recorder| {
            let target = call.number(OFFSET + 1);
            let memory = if BY_ADDRESS { mapped_at(recorder, target) } else { entry_of(recorder, target) }?;
            let region = multicast_region(recorder.driver.get(memory)?.device?, call.number(OFFSET));
            set_backing(recorder, entry_of(recorder, call.number(0))?, region, Some(memory));
            Some(())
        });
    })
}

/// `(multicast, device, offset, size)`, which may span many bindings.
pub const UNBIND_MULTICAST: Handler = Handler::after(Family::Resize, |call| {
    let device = call.argument(1) as u32;
    let offset = call.number(2);
    recorder::if_recording(|recorder| {
        let owner = entry_of(recorder, call.number(0))?;
        let [start, end] =
            [offset, offset.saturating_add(call.number(3))].map(|at| (owner, multicast_region(device, at)));
        let regions: Vec<_> = recorder.objects.backing.range(start..end).map(|(&(_, it), _)| it).collect();
        for region in regions {
            set_backing(recorder, owner, region, None);
        }
        Some(())
    });
});
