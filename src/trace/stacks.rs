//! The stacks of one process. Chunks number theirs apart, and here equal stacks become one.

use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Scopes;

/// A deeper stack keeps its outer frames and its innermost one.
const DEEPEST: u32 = 2048;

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

#[derive(Default)]
pub struct Stacks {
    /// A call comes after its parent.
    calls: Vec<(StackId, Frame)>,
    depths: Vec<u32>,
    ids: FxHashMap<(StackId, Frame), StackId>,
    texts: FxHashSet<Arc<str>>,
    pub scopes: Scopes,
}

impl Stacks {
    pub fn text(&mut self, bytes: &[u8]) -> Arc<str> {
        let text = String::from_utf8_lossy(bytes);
        self.texts.get(&*text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    pub fn call(&mut self, mut parent: StackId, frame: Frame) -> StackId {
        let outer_depth = parent.index().checked_sub(1).map_or(0, |index| self.depths[index]);
        if outer_depth == DEEPEST {
            parent = self.calls[parent.index() - 1].0;
        }
        *self.ids.entry((parent, frame)).or_insert_with_key(|call| {
            self.calls.push(call.clone());
            self.depths.push(DEEPEST.min(outer_depth + 1));
            StackId(self.calls.len() as u32)
        })
    }

    pub fn frame_count(&self) -> usize {
        self.calls.len()
    }

    /// Forgets every stack but those that `holders` visits, and renumbers those.
    pub fn retain(&mut self, holders: impl FnOnce(&mut dyn FnMut(&mut StackId))) {
        let mut old = std::mem::take(self);
        self.scopes = std::mem::take(&mut old.scopes);
        holders(&mut |stack| *stack = self.copy(&old, *stack));
    }

    /// Brings over a stack of `other`, and returns its id here.
    pub fn copy(&mut self, other: &Self, stack: StackId) -> StackId {
        let frames = other.prefixes(stack).into_iter();
        frames.fold(StackId::default(), |parent, (_, frame)| self.call(parent, frame.clone()))
    }

    /// A value for every stack. `empty` is that of the empty stack, and `next` is given the value of a
    /// stack's parent, that parent, the stack and its innermost frame.
    pub fn fold_all<T>(&self, empty: T, mut next: impl FnMut(&T, StackId, StackId, &Frame) -> T) -> Vec<T> {
        let mut values = vec![empty];
        for (id, (parent, frame)) in (1..).zip(&self.calls) {
            values.push(next(&values[parent.index()], *parent, StackId(id), frame));
        }
        values
    }

    /// Innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = &Frame> + Clone {
        let call = |id: StackId| self.calls.get(id.0.checked_sub(1)? as usize);
        std::iter::successors(call(stack), move |(parent, _)| call(*parent)).map(|(_, frame)| frame)
    }

    /// The stack up to each of its frames, outermost first.
    pub fn prefixes(&self, stack: StackId) -> Vec<(StackId, &Frame)> {
        let call = |id: StackId| Some((id, self.calls.get(id.0.checked_sub(1)? as usize)?));
        let inside_out = std::iter::successors(call(stack), |(_, (parent, _))| call(*parent));
        let mut prefixes: Vec<_> = inside_out.map(|(id, (_, frame))| (id, frame)).collect();
        prefixes.reverse();
        prefixes
    }

    /// The innermost frame of every stack, which is every frame there is.
    pub fn all_frames(&self) -> impl Iterator<Item = &Frame> {
        self.calls.iter().map(|(_, frame)| frame)
    }
}
