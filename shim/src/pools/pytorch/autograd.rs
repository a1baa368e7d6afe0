//! PyTorch's autograd engine, whose task objects link its threads to the `backward()` that they work for.

use vramwhy_format::Backward;

use crate::trampoline::{CallFrame, observe};
use crate::{python_callbacks, raw, recorder, stacks};

observe! {
    "_ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEES2_INS0_4NodeEEONS0_11InputBufferE" => on_backward,
    "_ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEEN3c1013intrusive_ptrINS0_4NodeENS7_6detail34intrusive_target_default_null_typeIS9_EEEEONS0_11InputBufferE" => on_backward,
    "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE" => on_node,
}

/// # Safety
/// `reference` must be a `shared_ptr<GraphTask>&`.
#[inline]
unsafe fn task(reference: usize) -> usize {
    // SAFETY: a reference is never null, and a shared_ptr begins with its object's address.
    unsafe { raw::read(reference, 0) }
}

/// # Safety
/// `frame` must be that of `Engine::execute_with_graph_task(task, ...)`.
unsafe fn on_backward(frame: &CallFrame) {
    // SAFETY: the task comes after the hidden pointer to the result, and `this`.
    let task = unsafe { task(frame.registers[2]) };
    recorder::protect(|| {
        python_callbacks::request_pending_call();
        recorder::if_recording(|recorder| {
            let journal = &mut recorder.journal;
            let caller = journal.stacks.begin_backward(task);
            let stack = journal.stack(caller);
            journal.set_thread();
            journal.event(Backward { stack });
        })
    });
}

/// # Safety
/// `frame` must be that of `Engine::evaluate_function(task, ...)`.
#[inline]
unsafe fn on_node(frame: &CallFrame) {
    // SAFETY: the task comes after `this`.
    stacks::enter_task(unsafe { task(frame.registers[1]) });
}
