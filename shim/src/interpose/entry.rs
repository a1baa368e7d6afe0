//! The two ways into the shim. A stub puts its number in `r11`, which no argument uses, and jumps
//! to one of them. Hooked functions take only integers, pointers and structs of those.

use super::{exports, observed, table, thunks};
use crate::{hooks, raw};

/// The most words that a hooked function takes on the stack: `cuIpcOpenMemHandle`'s handle.
pub const MAX_STACK_WORDS: usize = 8;

/// Set in the number of a stub that is a thunk, and clear in that of an exported symbol.
pub const THUNK_BIT: u32 = 1 << 16;

/// The stack as the assembly below lays it out.
#[repr(C)]
pub struct Frame {
    registers: [usize; 6],
    saved_frame_pointer: usize,
    pub return_address: usize,
}

impl Frame {
    /// The argument in the `index`th integer register.
    #[inline]
    pub fn register(&self, index: usize) -> usize {
        self.registers[index]
    }
}

macro_rules! entry_point {
    ($name:literal, $handler:path, $personality:path, $($finish:literal),*) => {
        std::arch::global_asm!(
            ".text",
            ".p2align 4",
            concat!(".globl ", $name),
            concat!(".hidden ", $name),
            concat!(".type ", $name, ", @function"),
            concat!($name, ":"),
            ".cfi_startproc",
            // The address is given relative to the table, in four bytes.
            ".cfi_personality 0x1b, {personality}",
            "push rbp",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset rbp, -16",
            "mov rbp, rsp",
            ".cfi_def_cfa_register rbp",
            "push r9", "push r8", "push rcx", "push rdx", "push rsi", "push rdi",
            "mov rdi, rsp",
            "mov esi, r11d",
            "lea rdx, [rbp + 16]",
            "call {handler}",
            $($finish,)*
            ".cfi_endproc",
            handler = sym $handler,
            personality = sym $personality,
        );
    };
}

// Calls the real function from inside `wrap`, which sees its result.
entry_point!("vramwhy_private_wrap", wrap, unwinding::<true>, "leave", ".cfi_def_cfa rsp, 8", "ret");

// Lets `observe` look, and then jumps to the address that it returns. The real function finds the
// original caller's return address, and an exception from it never meets our code.
entry_point!(
    "vramwhy_private_observe",
    observed::observe,
    unwinding::<false>,
    "pop rdi",
    "pop rsi",
    "pop rdx",
    "pop rcx",
    "pop r8",
    "pop r9",
    "pop rbp",
    ".cfi_def_cfa rsp, 8",
    "jmp rax"
);

/// The program's unwinder calls this as an exception or a cancellation passes through an entry
/// point. A destructor would not do: it resumes with our copy of the unwinder, which aborts.
extern "C" fn unwinding<const IN_CALL: bool>(_version: u32, actions: u32) -> u32 {
    const CLEANUP_PHASE: u32 = 2;
    const CONTINUE_UNWINDING: u32 = 8;
    if IN_CALL && actions & CLEANUP_PHASE != 0 {
        hooks::abandon_call();
    }
    CONTINUE_UNWINDING
}

extern "C-unwind" fn wrap(frame: &Frame, stub: u32, stack_arguments: usize) -> u32 {
    let (hook, target) = match stub & THUNK_BIT {
        0 => exports::resolve(stub, frame.return_address),
        _ => thunks::resolve(stub & !THUNK_BIT),
    };
    let hook = &table::HOOKS[hook];
    let Some(target) = target else { return hook.no_library_error() };
    let mut stack = [0; MAX_STACK_WORDS];
    for (index, word) in stack.iter_mut().enumerate().take(hook.handler.stack_words) {
        // SAFETY: the table says that the caller put this many words on the stack.
        *word = unsafe { raw::read(stack_arguments, index * 8) };
    }
    hooks::dispatch(hook, frame, || {
        // A struct this large is passed on the stack, exactly where further arguments go.
        #[repr(C)]
        struct StackWords([usize; MAX_STACK_WORDS]);
        type Target = extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, StackWords) -> u32;
        let [a, b, c, d, e, f] = frame.registers;
        // SAFETY: the target gets the registers and stack words that its caller gave us. The
        // System V convention lets a function be passed more than it reads.
        let target: Target = unsafe { raw::function(target) };
        target(a, b, c, d, e, f, StackWords(stack))
    })
}
