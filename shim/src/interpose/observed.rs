//! Exported functions that we look at on the way in, and then jump to: `dlsym`, `_exit`, `dlclose`, and the
//! places where PyTorch calls from one of its libraries into another.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::exit;
use super::{Frame, dlsym, table::c_name};
use crate::loader;
use crate::pools::pytorch;

struct Observed {
    symbol: &'static CStr,
    /// Returns where to go instead of the real function, if anywhere.
    look: fn(&Frame) -> Option<usize>,
}

macro_rules! observed {
    ($($symbol:literal => $look:expr,)*) => {
        const OBSERVED: &[Observed] = &[$(Observed { symbol: c_name(concat!($symbol, "\0")), look: $look },)*];

        #[cfg(not(test))]
        std::arch::global_asm!(
            ".text",
            ".cfi_startproc",
            ".set .Lobserved, 0",
            $(
                concat!(".globl ", $symbol, "\n.type ", $symbol, ", @function\n", $symbol, ":"),
                "endbr64",
                "mov r11d, offset .Lobserved",
                "jmp vramwhy_private_observe",
                ".set .Lobserved, .Lobserved + 1",
            )*
            ".cfi_endproc",
        );
    };
}

macro_rules! then_continue {
    ($look:path) => {
        |frame| {
            $look(frame);
            None
        }
    };
}

const DLSYM: usize = 0;
/// These may run in a signal handler or after `vfork`, where nothing can be looked up.
const FOUND_AT_LOAD: std::ops::Range<usize> = 1..3;

const DLCLOSE: usize = 3;

// A mangled name spells out the parameter types, so a PyTorch that changes them misses the hook.
observed! {
    "dlsym" => dlsym::route,
    "_exit" => then_continue!(exit::immediate),
    "_Exit" => then_continue!(exit::immediate),
    "dlclose" => |_| Some(close_library as *const () as usize),
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE" => then_continue!(pytorch::block),
    "_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE" => then_continue!(pytorch::block),
    "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE" => then_continue!(pytorch::out_of_memory),
    "_ZN3c1027reportOutOfMemoryToProfilerElllNS_6DeviceE" => then_continue!(pytorch::out_of_memory),
    "_ZN3c104cuda20CUDACachingAllocator19CUDAAllocatorConfig24roundup_power2_divisionsEm" => then_continue!(pytorch::request),
    "_ZN3c1016CachingAllocator26AcceleratorAllocatorConfig24roundup_power2_divisionsEm" => then_continue!(pytorch::request),
    "_ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEES2_INS0_4NodeEEONS0_11InputBufferE" => then_continue!(pytorch::backward),
    "_ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEEN3c1013intrusive_ptrINS0_4NodeENS7_6detail34intrusive_target_default_null_typeIS9_EEEEONS0_11InputBufferE" => then_continue!(pytorch::backward),
    "_ZN2at8autocast20set_autocast_enabledEN3c1010DeviceTypeEb" => then_continue!(pytorch::modes::set_autocast),
    "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE" => then_continue!(pytorch::backward_step),
}

/// Found once: libc stays, and the loader never unloads a C++ library with unique symbols, which
/// PyTorch's libraries have.
static TARGETS: [AtomicUsize; OBSERVED.len()] = [const { AtomicUsize::new(0) }; OBSERVED.len()];

extern "C" fn nothing_to_call() -> usize {
    0
}

#[inline]
fn target(index: usize) -> usize {
    match TARGETS[index].load(Ordering::Relaxed) {
        0 => find_target(index),
        known => known,
    }
}

#[cold]
#[inline(never)]
fn find_target(index: usize) -> usize {
    loader::next_definition(OBSERVED[index].symbol)
        .inspect(|&found| TARGETS[index].store(found, Ordering::Relaxed))
        .unwrap_or(nothing_to_call as *const () as usize)
}

/// The library's destructors may call hooks, so what they found is out of date too.
extern "C-unwind" fn close_library(handle: usize) -> std::ffi::c_int {
    loader::note_close();
    // SAFETY: that is the signature of dlclose.
    let result =
        unsafe { crate::raw::function::<extern "C-unwind" fn(usize) -> std::ffi::c_int>(real_dlclose()) }(
            handle,
        );
    loader::note_close();
    result
}

pub fn real_dlclose() -> usize {
    target(DLCLOSE)
}

pub fn real_dlsym() -> usize {
    target(DLSYM)
}

pub fn prepare() {
    for index in FOUND_AT_LOAD {
        target(index);
    }
}

pub extern "C-unwind" fn observe(frame: &Frame, index: u32) -> usize {
    (OBSERVED[index as usize].look)(frame).unwrap_or_else(|| target(index as usize))
}
