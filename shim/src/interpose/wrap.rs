//! Calls a CUDA function with its hook around it. Exported symbols and thunks jump here, with their
//! number in `r11`.

use std::ffi::c_char;

use super::table::HOOKS;
use super::{exports, thunks};
use crate::trampoline::{CallFrame, entry_point};
use crate::{hooks, raw};

/// The most words that a hooked function takes on the stack: `cuIpcOpenMemHandle`'s handle.
const MAX_STACK_WORDS: usize = 8;

entry_point!(
    "vramwhy_private_wrap",
    [
        // The address is given relative to the table, in four bytes.
        ".cfi_personality 0x1b, {personality}",
        "mov esi, r11d",
        "lea rdx, [rbp + 16]",
        "call {wrap}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
    ],
    wrap = wrap,
    personality = personality,
);

/// The program's unwinder calls this as an exception or a cancellation passes through the entry
/// point. A destructor would not do: it resumes with our copy of the unwinder, which aborts.
extern "C" fn personality(_version: u32, actions: u32) -> u32 {
    const CLEANUP_PHASE: u32 = 2;
    const CONTINUE_UNWINDING: u32 = 8;
    if actions & CLEANUP_PHASE != 0 {
        hooks::abandon_call();
    }
    CONTINUE_UNWINDING
}

/// # Safety
/// `frame` and `stack_arguments` must be those of a call to the stub with the number `stub`.
unsafe extern "C-unwind" fn wrap(frame: &CallFrame, stub: u32, stack_arguments: usize) -> u32 {
    // A struct this large is passed on the stack, exactly where further arguments go.
    #[repr(C)]
    struct StackWords([usize; MAX_STACK_WORDS]);
    type Target = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, StackWords) -> u32;

    let (hook, target) = match stub & thunks::STUB_BIT {
        0 => exports::resolve(stub, frame.return_address),
        _ => thunks::resolve(stub & !thunks::STUB_BIT),
    };
    let hook = &HOOKS[hook];
    let Some(target) = target else { return hook.no_library_error() };
    let mut stack = [0; MAX_STACK_WORDS];
    for (index, word) in stack.iter_mut().enumerate().take(hook.handler.stack_words) {
        // SAFETY: the table says that the caller put this many words on the stack.
        *word = unsafe { raw::read(stack_arguments, index * 8) };
    }
    let forward = || {
        let [a, b, c, d, e, f] = frame.registers;
        // SAFETY: the target gets the registers and stack words that its caller gave us. The
        // System V convention lets a function be passed more than it reads.
        unsafe { raw::function::<Target>(target)(a, b, c, d, e, f, StackWords(stack)) }
    };
    // SAFETY: the stub's number names the hook of the function that was called.
    unsafe { hooks::dispatch(hook, frame, forward) }
}

/// For the project's own checks: the symbol whose ABI the shim assumes for `pointer`, and its
/// target. Null if `pointer` is not a thunk.
#[unsafe(no_mangle)]
extern "C" fn vramwhy_describe_thunk(pointer: usize, target: &mut usize) -> *const c_char {
    let Some((hook, real)) = thunks::slot_at(pointer).map(thunks::resolve) else { return std::ptr::null() };
    *target = real.unwrap_or(0);
    HOOKS[hook].symbol.as_ptr()
}
