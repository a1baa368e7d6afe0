//! The stacks of one process. Chunks number theirs apart, and here equal stacks become one.

use std::path::PathBuf;
use std::sync::Arc;

use super::interner::Interner;
use super::limits::DEEPEST_STACK;
use super::scopes::Scopes;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
}

impl Module {
    pub fn file_name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or("?")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Frame {
    Python {
        file: Arc<str>,
        function: Arc<str>,
        line: u32,
    },
    /// `offset` is a return address, as linked.
    Native {
        module: Option<Arc<Module>>,
        offset: u64,
    },
    /// What is inside this was done by the autograd engine, for the `backward()` call outside it.
    Backward,
}

impl Frame {
    pub fn module(&self) -> Option<&Module> {
        if let Self::Native { module, .. } = self { module.as_deref() } else { None }
    }
}

/// The default is the empty stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Default)]
pub struct StackId(u32);

impl StackId {
    /// Its place in a list from [`Stacks::fold_all`].
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Call {
    parent: StackId,
    frame: Frame,
    depth: u32,
}

#[derive(Default)]
pub struct Stacks {
    /// A call comes after its parent.
    calls: Interner<Call>,
    texts: Interner<Arc<str>>,
    pub scopes: Scopes,
}

impl Stacks {
    pub fn text(&self, bytes: &[u8]) -> Arc<str> {
        let number = self.texts.intern(String::from_utf8_lossy(bytes).into());
        self.texts.get(number).cloned().unwrap_or_default()
    }

    pub fn call(&self, parent: StackId, frame: Frame) -> StackId {
        let call = match self.calls.get(parent.0) {
            Some(outer) if outer.depth == DEEPEST_STACK => {
                Call { parent: outer.parent, frame, depth: DEEPEST_STACK }
            }
            outer => Call { parent, frame, depth: outer.map_or(0, |outer| outer.depth) + 1 },
        };
        StackId(self.calls.intern(call))
    }

    pub fn frame_count(&self) -> usize {
        self.calls.count()
    }

    /// Forgets every stack but `kept`, and renumbers those.
    pub fn retain<'a>(&mut self, kept: impl Iterator<Item = &'a mut StackId>) {
        let mut old = std::mem::take(self);
        self.scopes = std::mem::take(&mut old.scopes);
        for stack in kept {
            let frames = old.prefixes(*stack).into_iter();
            *stack = frames.fold(StackId::default(), |parent, (_, frame)| self.call(parent, frame.clone()));
        }
    }

    /// A value for every stack. `empty` is that of the empty stack, and `next` is given the value of a
    /// stack's parent, that parent, the stack and its innermost frame.
    pub fn fold_all<T>(&self, empty: T, mut next: impl FnMut(&T, StackId, StackId, &Frame) -> T) -> Vec<T> {
        let mut values = vec![empty];
        for (id, call) in (1..).zip(self.calls.iter()) {
            values.push(next(&values[call.parent.index()], call.parent, StackId(id), &call.frame));
        }
        values
    }

    /// The stack up to each of its frames, innermost first.
    fn unwind(&self, stack: StackId) -> impl Iterator<Item = (StackId, &Call)> + Clone {
        let call = |id: StackId| Some((id, self.calls.get(id.0)?));
        std::iter::successors(call(stack), move |(_, inner)| call(inner.parent))
    }

    /// Innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = &Frame> + Clone {
        self.unwind(stack).map(|(_, call)| &call.frame)
    }

    /// The stack up to each of its frames, outermost first.
    pub fn prefixes(&self, stack: StackId) -> Vec<(StackId, &Frame)> {
        let mut prefixes: Vec<_> = self.unwind(stack).map(|(id, call)| (id, &call.frame)).collect();
        prefixes.reverse();
        prefixes
    }

    /// Whether the autograd engine made the call.
    pub fn is_in_backward(&self, stack: StackId) -> bool {
        self.frames(stack).any(|frame| *frame == Frame::Backward)
    }

    /// The innermost frame of every stack, which is every frame there is.
    pub fn all_frames(&self) -> impl Iterator<Item = &Frame> {
        self.calls.iter().map(|call| &call.frame)
    }
}
