//! Which `MemPool` the calling thread's requests go to, inside `torch.cuda.use_mem_pool()`.
//!
//! The allocator is told by a virtual call, which cannot be seen. But the context manager asks the
//! `MemPool` for its id on the way in and on the way out, and the Python stack says which.

use std::cell::Cell;

use crate::recorder;
use crate::stacks::Stacks;
use crate::trampoline::{CallFrame, observe};

observe! {
    "_ZN2at4cuda7MemPool2idEv" => on_id,
}

thread_local! {
    /// The addresses of the `MemPool`s in use, innermost first, and then zeros.
    static IN_USE: Cell<[u64; 4]> = const { Cell::new([0; 4]) };
}

/// 0 if there is none.
pub fn current() -> u64 {
    IN_USE.get()[0]
}

/// `MemPool::id()`. It is asked twice on the way out.
fn on_id(frame: &CallFrame) {
    let this = frame.registers[0] as u64;
    let is_entering =
        recorder::protect(|| recorder::if_recording(|recorder| is_entering(&mut recorder.journal.stacks)));
    let [first, second, third, fourth] = IN_USE.get();
    match is_entering.flatten().flatten() {
        Some(true) if first != this => IN_USE.set([this, first, second, third]),
        Some(false) if first == this => IN_USE.set([second, third, fourth, 0]),
        _ => {}
    }
}

/// `None` if the caller is not the context manager.
fn is_entering(stacks: &mut Stacks) -> Option<bool> {
    let stack = stacks.python();
    // The innermost frame is the property `MemPool.id`.
    let mut frames = stacks.table.python_frames(stack).skip(1);
    let (_, mut function) = frames.next().filter(|(file, _)| file.ends_with(b"torch/cuda/memory.py"))?;
    // It is a generator in PyTorch 2.11, and a class in 2.16.
    if function == b"use_mem_pool" {
        function = frames.next()?.1;
    }
    let is_entering = function.ends_with(b"__enter__");
    if is_entering || function.ends_with(b"__exit__") { Some(is_entering) } else { None }
}
