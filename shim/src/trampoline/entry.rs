//! Saves a call's registers where Rust can read them.

/// The stack as [`entry_point`] lays it out.
#[repr(C)]
pub struct CallFrame {
    /// The first six integer arguments.
    pub registers: [usize; 6],
    saved_frame_pointer: usize,
    pub return_address: usize,
}

/// Defines the hidden symbol `$name`. It builds a [`CallFrame`], puts that in `rdi`, and runs `$line`s.
/// A stub that jumps here tells it more in `r11`, which no argument uses.
macro_rules! entry_point {
    ($name:literal, [$($line:literal,)*] $(, $operand:ident = $symbol:path)* $(,)?) => {
        std::arch::global_asm!(
            ".text",
            ".p2align 4",
            concat!(".globl ", $name),
            concat!(".hidden ", $name),
            concat!(".type ", $name, ", @function"),
            concat!($name, ":"),
            ".cfi_startproc",
            "push rbp",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset rbp, -16",
            "mov rbp, rsp",
            ".cfi_def_cfa_register rbp",
            "push r9", "push r8", "push rcx", "push rdx", "push rsi", "push rdi",
            "mov rdi, rsp",
            $($line,)*
            ".cfi_endproc",
            $($operand = sym $symbol,)*
        );
    };
}
pub(crate) use entry_point;
