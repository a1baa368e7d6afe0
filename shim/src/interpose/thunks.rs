//! Thunks take the place of function pointers. Each remembers its hook and the very pointer that it replaced,
//! since one name can have several live targets at once.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Set in the number of a stub that is a thunk, and clear in that of an exported symbol.
pub const STUB_BIT: u32 = 1 << 16;

const COUNT: usize = 2048;
const SIZE: usize = 16;
/// User addresses stop below this bit, which leaves the top of a slot for the hook's index.
const TARGET_BITS: u32 = 48;

static SLOTS: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; COUNT];

std::arch::global_asm!(
    ".text",
    ".p2align 4",
    ".globl vramwhy_private_thunks",
    ".hidden vramwhy_private_thunks",
    "vramwhy_private_thunks:",
    ".cfi_startproc",
    ".set .Lthunk, {first}",
    ".rept {count}",
    "endbr64",
    "mov r11d, offset .Lthunk",
    "jmp vramwhy_private_wrap",
    ".p2align 4",
    ".set .Lthunk, .Lthunk + 1",
    ".endr",
    ".cfi_endproc",
    first = const STUB_BIT,
    count = const COUNT,
);

unsafe extern "C" {
    safe static vramwhy_private_thunks: [u8; COUNT * SIZE];
}

fn first_address() -> usize {
    &raw const vramwhy_private_thunks as usize
}

pub fn slot_at(address: usize) -> Option<u32> {
    let offset = address.wrapping_sub(first_address());
    if offset < COUNT * SIZE { Some((offset / SIZE) as u32) } else { None }
}

/// A pointer that runs `hook` around `target`; or `target` itself when no slot is left.
///
/// # Safety
/// `target` must be null, or a function with the ABI of the table's entry at the index `hook`.
pub unsafe fn wrap(hook: usize, target: usize) -> usize {
    if target == 0 || target >> TARGET_BITS != 0 || slot_at(target).is_some() {
        return target;
    }
    let content = hook << TARGET_BITS | target;
    let claim = |slot: &AtomicUsize| match slot.load(Ordering::Acquire) {
        0 => match slot.compare_exchange(0, content, Ordering::AcqRel, Ordering::Acquire) {
            Ok(_) => true,
            Err(held) => held == content,
        },
        held => held == content,
    };
    SLOTS.iter().position(claim).map_or(target, |slot| first_address() + slot * SIZE)
}

/// The hook and the target of a slot.
pub fn resolve(slot: u32) -> (usize, Option<usize>) {
    let content = SLOTS[slot as usize].load(Ordering::Acquire);
    (content >> TARGET_BITS, Some(content & ((1 << TARGET_BITS) - 1)))
}
