//! Memory that one process or API lends to another. Only the owner is charged for it.

use std::fs::File;
use std::io::Write;
use std::os::fd::{FromRawFd, IntoRawFd, RawFd};

use super::prelude::*;
use crate::books::allocations::{Exported, Kind};

const FILE_DESCRIPTOR: u32 = 1;

#[repr(C)]
struct ExternalBuffer {
    offset: usize,
    bytes: usize,
}

#[repr(C)]
struct ExternalMipmap {
    offset: usize,
    shape: ArrayShape,
    level_count: u32,
}

/// A real descriptor, so that it can be inherited or sent over a socket.
fn to_descriptor(exported: Exported, handle_type: u32) -> Result<RawFd> {
    if handle_type != FILE_DESCRIPTOR {
        return Err(NOT_SUPPORTED);
    }
    // SAFETY: the name is a terminated string, and nothing else owns the new descriptor.
    let mut file = unsafe {
        match libc::memfd_create(c"simgpu-export".as_ptr(), 0) {
            -1 => return Err(OPERATING_SYSTEM),
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    file.write_all(&exported.encode().0).or(Err(OPERATING_SYSTEM))?;
    Ok(file.into_raw_fd())
}

fn from_descriptor(descriptor: usize, handle_type: u32) -> Result<Exported> {
    if handle_type != FILE_DESCRIPTOR {
        return Err(NOT_SUPPORTED);
    }
    let mut handle = IpcHandle([0; 64]);
    // SAFETY: the buffer is as long as stated. A bad descriptor leaves it zero, which does not decode.
    unsafe { libc::pread(descriptor as RawFd, handle.0.as_mut_ptr().cast(), handle.0.len(), 0) };
    Exported::decode(&handle)
}

fn export_pointer(out: Out<IpcHandle>, address: Address, accepts: fn(Kind) -> bool) -> Result {
    answer(out, |books| {
        let (start, allocation) = books.containing(address).ok_or(INVALID_VALUE)?;
        ensure(accepts(allocation.kind))?;
        Ok(Exported::new(start, allocation.bytes).encode())
    })
}

entry_points! {
    [cuIpcGetMemHandle 4010] (out: Out<IpcHandle>, address: Address) {
        export_pointer(out, address, |kind| matches!(kind, Kind::Large | Kind::Small))
    }
    [cuIpcOpenMemHandle 4010, cuIpcOpenMemHandle_v2 11000]
    (out: Out<Address>, handle: IpcHandle, _flags: u32) {
        answer(out, |books| books.open_ipc(Exported::decode(&handle)?))
    }
    [cuIpcCloseMemHandle 4010] (address: Address) { with_books(|books| books.close_ipc(address)) }

    [cuMemExportToShareableHandle 10020] (out: Out<RawFd>, handle: Handle, handle_type: u32, _flags: u64) {
        answer(out, |books| to_descriptor(books.export_memory(handle)?, handle_type))
    }
    [cuMemImportFromShareableHandle 10020] (out: Out<Handle>, descriptor: usize, handle_type: u32) {
        answer(out, |books| books.import_memory(from_descriptor(descriptor, handle_type)?))
    }

    [cuMemPoolExportToShareableHandle 11020] (out: Out<RawFd>, pool: Handle, handle_type: u32, _flags: u64) {
        answer(out, |books| {
            books.pool(pool)?;
            to_descriptor(Exported::new(pool, PAGE), handle_type)
        })
    }
    [cuMemPoolImportFromShareableHandle 11020]
    (out: Out<Handle>, descriptor: usize, handle_type: u32, _flags: u64) {
        from_descriptor(descriptor, handle_type)?;
        answer(out, |books| Ok(books.create_pool(Place::Elsewhere, 0)))
    }
    [cuMemPoolExportPointer 11020] (out: Out<IpcHandle>, address: Address) {
        export_pointer(out, address, |kind| matches!(kind, Kind::Pool(_)))
    }
    [cuMemPoolImportPointer 11020] (out: Out<Address>, pool: Handle, handle: In<IpcHandle>) {
        let source = Exported::decode(required(handle)?)?;
        answer(out, |books| {
            books.pool(pool)?;
            books.allocate_off_card(source.bytes, Kind::Imported)
        })
    }

    [cuImportExternalMemory 10000] (out: Out<Handle>, description: Unused) {
        ensure(description != 0)?;
        answer(out, |books| {
            books.current()?;
            let handle = books.new_handle();
            books.external_memories.insert(handle);
            Ok(handle)
        })
    }
    [cuExternalMemoryGetMappedBuffer 10000] (out: Out<Address>, memory: Handle, buffer: In<ExternalBuffer>) {
        answer(out, |books| {
            ensure(books.external_memories.contains(&memory))?;
            books.allocate_off_card(required(buffer)?.bytes, Kind::Imported)
        })
    }
    [cuExternalMemoryGetMappedMipmappedArray 10000]
    (out: Out<Handle>, memory: Handle, mipmap: In<ExternalMipmap>) {
        let mipmap = required(mipmap)?;
        answer(out, |books| {
            ensure(books.external_memories.contains(&memory))?;
            books.create_array(mipmap.shape, Some(mipmap.level_count), true)
        })
    }
    [cuDestroyExternalMemory 10000] (memory: Handle) {
        with_books(|books| ensure(books.external_memories.remove(&memory)))
    }
}
