//! Modules, libraries and kernels. Images are not read and kernels do nothing, but both can cost memory.

use super::prelude::*;
use crate::books::capture::StreamId;
use crate::books::graphs::Node;

fn load_module(books: &mut Books) -> Result<Handle> {
    let module = books.new_handle();
    books.load_code(module, SETTINGS.module_bytes).map(|()| module)
}

fn launch(function: Handle, stream: StreamId) -> Result {
    ensure(function != 0).or(Err(INVALID_HANDLE))?;
    with_books(|books| {
        books.load_code(function, SETTINGS.kernel_bytes)?;
        books.submit(stream, Node::KERNEL).map(drop)
    })
}

fn function_attribute(number: u32) -> i32 {
    match number {
        0 => 1024,     // threads in a block
        4 => 32,       // registers
        5 | 6 => 80,   // PTX and binary versions
        8 => 48 << 10, // dynamic shared memory
        _ => 0,
    }
}

entry_points! {
    [cuModuleLoad 2000, cuModuleLoadData 2000, cuModuleLoadDataEx 2010, cuModuleLoadFatBinary 2000]
    (out: Out<Handle>) {
        answer(out, load_module)
    }
    // A library needs no context, and without one there is nothing to charge.
    [cuLibraryLoadData 12000, cuLibraryLoadFromFile 12000] (out: Out<Handle>) {
        answer(out, |books| if books.current().is_ok() { load_module(books) } else { Ok(books.new_handle()) })
    }
    [cuModuleUnload 2000, cuLibraryUnload 12000] (module: Handle) {
        with_books(|books| {
            books.unload_module(module);
            Ok(())
        })
    }
    [cuModuleGetFunction 2000, cuLibraryGetKernel 12000] (out: Out<Handle>, module: Handle, name: Text) {
        answer(out, |books| {
            let unused = books.new_handle();
            Ok(*books.functions.entry((module, name.read()?.to_owned())).or_insert(unused))
        })
    }
    [cuKernelGetFunction 12000, cuLibraryGetModule 12000] (out: Out<Handle>, same: Handle) { put(out, same) }
    [cuModuleGetLoadingMode 11070] (lazy: Out<u32>) { put(lazy, 2) }

    [cuLaunchKernel 4000, cuLaunchKernel_ptsz 7000, cuLaunchCooperativeKernel 9000,
     cuLaunchCooperativeKernel_ptsz 9000]
    (function: Handle, _grid_x: u32, _grid_y: u32, _grid_z: u32, _block_x: u32, _block_y: u32, _block_z: u32,
     _shared_bytes: u32, stream: StreamArg) {
        launch(function, stream.id(PER_THREAD))
    }
    [cuLaunchKernelEx 11060, cuLaunchKernelEx_ptsz 11060] (config: In<LaunchConfig>, function: Handle) {
        launch(function, StreamArg(required(config)?.stream).id(PER_THREAD))
    }

    [cuFuncGetAttribute 2020, cuKernelGetAttribute 12000] (out: Out<i32>, number: u32) {
        put(out, function_attribute(number))
    }
    [cuFuncSetAttribute 9000, cuFuncSetCacheConfig 3000, cuKernelSetAttribute 12000] () { Ok(()) }
    [cuOccupancyMaxActiveBlocksPerMultiprocessor 6050,
     cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags 7000]
    (out: Out<i32>) {
        put(out, 2)
    }
    // PyTorch links to these, and calls them only for features that are not simulated.
    [cuLinkCreate_v2 6050, cuLinkAddData_v2 6050, cuLinkComplete 5050, cuTensorMapEncodeTiled 12000] () {
        Err(NOT_SUPPORTED)
    }
}
