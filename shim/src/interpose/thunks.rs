//! Stand-ins for function pointers. Each remembers its hook and the very pointer that it replaced,
//! since one name can have several live targets at once.

use std::ffi::c_char;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::entry::THUNK_BIT;
use super::table::HOOKS;
use crate::loader;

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
    first = const THUNK_BIT,
    count = const COUNT,
);

unsafe extern "C" {
    safe static vramwhy_private_thunks: [u8; COUNT * SIZE];
}

fn first_address() -> usize {
    &raw const vramwhy_private_thunks as usize
}

fn slot_at(address: usize) -> Option<u32> {
    let offset = address.wrapping_sub(first_address());
    (offset < COUNT * SIZE).then_some((offset / SIZE) as u32)
}

/// A pointer that runs `hook` around `target`; or `target` itself when no slot is left.
pub fn wrap(hook: usize, target: usize) -> usize {
    if target == 0 || target >> TARGET_BITS != 0 || slot_at(target).is_some() {
        return target;
    }
    let content = hook << TARGET_BITS | target;
    let claim = |slot: &AtomicUsize| match slot.load(Ordering::Acquire) {
        0 => slot
            .compare_exchange(0, content, Ordering::AcqRel, Ordering::Acquire)
            .map_or_else(|now| now == content, |_| true),
        held => held == content,
    };
    SLOTS.iter().position(claim).map_or(target, |slot| first_address() + slot * SIZE)
}

/// The hook and the target of a slot.
pub fn resolve(slot: u32) -> (usize, Option<usize>) {
    let content = SLOTS[slot as usize].load(Ordering::Acquire);
    (content >> TARGET_BITS, Some(content & ((1 << TARGET_BITS) - 1)))
}

/// For the project's own checks: the symbol whose ABI the shim assumes for `pointer`, and its
/// target. Null if `pointer` is not one of our stand-ins.
#[unsafe(no_mangle)]
extern "C" fn vramwhy_describe_thunk(pointer: usize, target: &mut usize) -> *const c_char {
    let Some((hook, real)) = slot_at(pointer).map(resolve) else { return std::ptr::null() };
    *target = real.unwrap_or(0);
    HOOKS[hook].symbol.as_ptr()
}

pub fn is_first_copy() -> bool {
    loader::first_definition(c"vramwhy_describe_thunk").is_none_or(loader::is_our_address)
}
