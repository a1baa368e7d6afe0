//! Exported functions that the shim looks at on the way in, and then leaves by a jump. The real function
//! finds its original caller's return address, and an exception from it never meets our code.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::entry::entry_point;
use crate::loader;

// Calls the function in `r11`, restores the arguments, and jumps to the address that it returned.
entry_point!(
    "vramwhy_private_route",
    [
        "call r11",
        "pop rdi",
        "pop rsi",
        "pop rdx",
        "pop rcx",
        "pop r8",
        "pop r9",
        "pop rbp",
        ".cfi_def_cfa rsp, 8",
        "jmp rax",
    ],
);

/// Defines `$name`. `$route` is given each call's frame, and returns the function that is to take the call.
macro_rules! routed_function {
    ($(#[$attribute:meta])* $name:ident => $route:path) => {
        #[unsafe(naked)]
        $(#[$attribute])*
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "lea r11, [rip + {route}]",
                "jmp vramwhy_private_route",
                ".cfi_endproc",
                route = sym $route,
            )
        }
    };
}
pub(crate) use routed_function;

/// Exports a [`routed_function`] as `$symbol`.
macro_rules! export {
    ($symbol:literal => $route:path) => {
        const _: () = {
            const _: unsafe extern "C-unwind" fn(&$crate::trampoline::CallFrame) -> usize = $route;

            $crate::trampoline::routed_function! {
                #[cfg_attr(not(test), unsafe(export_name = $symbol))]
                #[cfg_attr(test, allow(dead_code))]
                stub => $route
            }
        };
    };
}
pub(crate) use export;

/// Exports each `$symbol`, so that its calls are shown to `$observer` on their way to the real function.
/// An observer may rely on the frame being that of a call to its symbol.
macro_rules! observe {
    ($($symbol:literal => $observer:path,)*) => {$(
        const _: () = {
            use $crate::trampoline::{CallFrame, NextDefinition, export};

            static REAL: NextDefinition = NextDefinition::new($crate::raw::c_name(concat!($symbol, "\0")));

            unsafe extern "C-unwind" fn route(frame: &CallFrame) -> usize {
                let observer: unsafe fn(&CallFrame) = $observer;
                // SAFETY: only the export of the observer's own symbol leads here.
                unsafe { observer(frame) };
                REAL.address()
            }

            export!($symbol => route);
        };
    )*};
}
pub(crate) use observe;

/// The function that one of our exports hides. It is looked up only once, so its library must never be
/// unloaded. That holds for libc, and for a C++ library with unique symbols, which PyTorch's have.
pub struct NextDefinition {
    symbol: &'static CStr,
    address: AtomicUsize,
}

impl NextDefinition {
    pub const fn new(symbol: &'static CStr) -> Self {
        Self { symbol, address: AtomicUsize::new(0) }
    }

    /// If no library defines the symbol, this gives a function that returns 0.
    #[inline]
    pub fn address(&self) -> usize {
        match self.address.load(Ordering::Relaxed) {
            0 => self.look_up(),
            known => known,
        }
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self) -> usize {
        extern "C" fn return_zero() -> usize {
            0
        }

        let Some(found) = loader::next_definition(self.symbol) else {
            return return_zero as *const () as usize;
        };
        self.address.store(found, Ordering::Relaxed);
        found
    }
}
