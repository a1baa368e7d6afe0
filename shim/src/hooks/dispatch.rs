//! Runs a handler around the real call, so that each thing the program does is counted once.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use vramwhy_format::Layer;

use super::call::Call;
use super::failures;
use super::handler::Family;
use super::hook::Hook;
use crate::cuda::abi;
use crate::ledger::Undo;
use crate::recorder::protect;
use crate::trampoline::CallFrame;
use crate::{guard, measure};

/// A hooked call in progress on this thread.
#[derive(Clone, Copy)]
struct Outer {
    hook: &'static Hook,
    /// A `longjmp` can leave a call unfinished. The stack grows down, so only a
    /// frame below this address can be inside it.
    frame: usize,
    /// Whether a driver call of its family was made for it.
    reached_driver: bool,
}

thread_local! {
    static IN_RUNTIME: Cell<Option<Outer>> = const { Cell::new(None) };
    static IN_DRIVER: Cell<Option<Outer>> = const { Cell::new(None) };
}

/// `forward` makes the real call. No value with a destructor is live across it, so an exception
/// passes through without running our copy of the unwinder.
///
/// # Safety
/// `frame` must be that of a call to the function of `hook`.
#[inline]
pub unsafe fn dispatch(hook: &'static Hook, frame: &CallFrame, forward: impl FnOnce() -> u32 + Copy) -> u32 {
    let here = Outer { hook, frame: std::ptr::from_ref(frame).addr(), reached_driver: false };
    let around_us = |outer: &Outer| here.frame < outer.frame;
    let runtime = IN_RUNTIME.get().filter(around_us);
    let driver = IN_DRIVER.get().filter(around_us);
    // Under a driver hook there is another interposer, or a second route to the same function.
    if guard::is_disabled() || driver.is_some() || (runtime.is_some() && hook.layer() == Layer::Runtime) {
        return forward();
    }
    let mut call = Call { symbol: hook.symbol, frame, name: hook.name() };
    let mut undo = ManuallyDrop::new(Undo::default());

    if hook.layer() == Layer::Runtime {
        IN_RUNTIME.set(Some(here));
        let code = forward();
        if !IN_RUNTIME.take().is_some_and(|outer| outer.reached_driver) {
            if counts_as_done(hook, code) {
                // SAFETY: the caller's promise.
                unsafe { before(hook, &call, &mut undo) };
            }
            // SAFETY: the caller's promise, and the call has returned `code`.
            unsafe { after(hook, &call, code, ManuallyDrop::into_inner(undo)) };
        }
        return code;
    }

    let family = hook.handler.family;
    let changes_memory = family != Family::Other;
    if changes_memory
        && let Some(outer) = runtime
        && outer.hook.handler.family == family
    {
        call.name = outer.hook.name();
        IN_RUNTIME.set(Some(Outer { reached_driver: true, ..outer }));
    }
    IN_DRIVER.set(Some(here));
    if changes_memory {
        measure::change_begins();
    }
    // SAFETY: the caller's promise.
    unsafe { before(hook, &call, &mut undo) };
    let code = forward();
    // SAFETY: the caller's promise, and the call has returned `code`.
    unsafe { after(hook, &call, code, ManuallyDrop::into_inner(undo)) };
    // An interposer under us may have caught an exception, which `abandon_call` took for ours.
    if changes_memory && IN_DRIVER.get().is_some() {
        measure::change_ends();
        protect(measure::read_free_memory_if_due);
    }
    IN_DRIVER.set(None);
    code
}

/// The innermost call on this thread will not return.
pub fn abandon_call() {
    match IN_DRIVER.take() {
        Some(call) if call.hook.handler.family != Family::Other => measure::change_ends(),
        Some(_) => {}
        None => IN_RUNTIME.set(None),
    }
}

/// A free from a static destructor can come after CUDA has shut down, and fail. It still counts as a free.
fn counts_as_done(hook: &Hook, code: u32) -> bool {
    code == 0 || (code == abi::DEINITIALIZED && hook.handler.family == Family::Free)
}

/// # Safety
/// `call` must be to the function of `hook`.
unsafe fn before(hook: &Hook, call: &Call<'_>, undo: &mut Undo) {
    if let Some(before) = hook.handler.before {
        // SAFETY: the caller's promise.
        protect(|| unsafe { before(call, undo) });
    }
}

/// # Safety
/// `call` must be to the function of `hook`, and have returned `code`.
#[inline]
unsafe fn after(hook: &Hook, call: &Call<'_>, code: u32, undo: Undo) {
    if code == 0
        && let Some(on_success) = hook.handler.on_success
    {
        // SAFETY: the caller's promise.
        protect(|| unsafe { on_success(call) });
    } else if !counts_as_done(hook, code) {
        // SAFETY: the caller's promise.
        protect(|| unsafe { failures::handle(hook, call, code, undo) });
    }
}
