//! The stacks of a snapshot, reduced to their Python frames.

use std::num::NonZero;
use std::rc::Rc;

use rustc_hash::FxHashMap;

/// What a C++ or C frame has for a file: nothing, `??`, or a name that ends in one of these.
const NATIVE_EXTENSIONS: [&str; 14] =
    ["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hpp", "inc", "tcc", "o", "so", "S", "rs"];

/// An index into [`Stacks::calls`], from 1. The default is the empty stack.
pub type CallId = u32;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    pub file: Rc<str>,
    pub function: Rc<str>,
    pub line: u32,
}

/// What one list of frames says.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Stack {
    /// The innermost Python frame.
    pub call: CallId,
    /// Whether it is on a thread of the autograd engine, and so does not lead back to the program.
    pub is_in_engine: bool,
    /// The frame of `backward()` or `grad()`, if this is the tensor of ones that such a call begins with.
    pub begins_backward: Option<NonZero<CallId>>,
}

#[derive(Default)]
pub struct Stacks {
    /// Each with its parent, which comes before it.
    pub calls: Vec<(CallId, Frame)>,
    ids: FxHashMap<(CallId, Frame), CallId>,
}

impl Frame {
    fn is_native(&self) -> bool {
        let extension = self.file.rsplit_once('.').map(|(_, extension)| extension);
        self.line == 0
            || matches!(&*self.file, "" | "??")
            || extension.is_some_and(|it| NATIVE_EXTENSIONS.contains(&it))
    }
}

impl Stacks {
    pub fn add<'a>(&mut self, outermost_first: impl Iterator<Item = &'a Frame>) -> Stack {
        let mut stack = Stack::default();
        for frame in outermost_first {
            if frame.is_native() {
                // The engine also runs inside `backward()` itself, which the Python frames then show.
                stack.is_in_engine |= stack.call == 0 && frame.function.contains("torch::autograd::Engine::");
                continue;
            }
            // Only the engine's threads begin in PyTorch's own Python.
            let is_callback =
                ["/torch/autograd/", "/torch/utils/checkpoint.py"].iter().any(|it| frame.file.contains(it));
            stack.is_in_engine |= stack.call == 0 && is_callback;
            if &*frame.function == "_make_grads" && frame.file.ends_with("/torch/autograd/__init__.py") {
                stack.begins_backward = NonZero::new(stack.call);
            }
            stack.call = *self.ids.entry((stack.call, frame.clone())).or_insert_with_key(|call| {
                self.calls.push(call.clone());
                self.calls.len() as CallId
            });
        }
        stack
    }
}
