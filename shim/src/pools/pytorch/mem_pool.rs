//! Whether the calling thread is inside `torch.cuda.use_mem_pool()`.
//!
//! The allocator is told by a virtual call, which cannot be seen. But the context manager asks the
//! `MemPool` for its id on the way in and on the way out, and the Python stack says which.

use std::cell::Cell;

use crate::recorder;
use crate::trampoline::{CallFrame, observe};

observe! {
    "_ZN2at4cuda7MemPool2idEv" => on_id,
}

thread_local! {
    /// The address of the outermost `MemPool` in use, or 0.
    static OUTERMOST: Cell<usize> = const { Cell::new(0) };
}

pub fn is_in_use() -> bool {
    OUTERMOST.get() != 0
}

/// `MemPool::id()`.
fn on_id(frame: &CallFrame) {
    let this = frame.registers[0];
    recorder::protect(|| {
        recorder::if_recording(|recorder| {
            let stacks = &mut recorder.journal.stacks;
            let stack = stacks.python();
            // `MemPool.id` is a property in Python too.
            let mut functions = stacks.table.python_functions(stack).skip_while(|name| name.ends_with(b"id"));
            if functions.next() != Some(b"use_mem_pool") {
                return;
            }
            match functions.next() {
                Some(name) if name.ends_with(b"__enter__") && !is_in_use() => OUTERMOST.set(this),
                Some(name) if name.ends_with(b"__exit__") && OUTERMOST.get() == this => OUTERMOST.set(0),
                _ => {}
            }
        })
    });
}
