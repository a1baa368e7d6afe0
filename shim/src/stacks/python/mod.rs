//! The calling thread's Python frames, read without the GIL.
//!
//! A thread's own frames cannot change while it is in native code, and they keep their code
//! objects alive. Taking the GIL instead would deadlock: PyTorch calls us under its allocator's lock.

mod code;
mod code_generations;
mod interpreter;
mod layout;
mod lines;
mod scopes;
mod shutdown;

pub use interpreter::{attach, current as interpreter, has_begun_to_finalize, is_shutting_down};
pub use shutdown::{begin_on_this_thread as begin_shutdown_on_this_thread, reset_after_fork};

use vramwhy_format::Modes;

use super::table::{Frame, StackId, StackTable};
use crate::hash::{FastMap, mix};
use layout::RunningFrame;

/// Each map is emptied at this size, so a program that keeps making code objects stays bounded.
const MAX_ENTRIES: usize = 50_000;
const RECENT: usize = 2048;

/// All keys are 64-bit hashes, for which a collision is not a practical concern.
pub struct Cache {
    /// By [`layout::Frames::fingerprint`], which holds only until any code object dies.
    recent: Box<[(u64, StackId)]>,
    /// By a slower key, which holds until one of the stack's own code objects dies.
    stacks: FastMap<u64, StackId>,
    /// `None` for the frames that Python's own tracebacks leave out.
    frames: FastMap<u64, Option<Frame>>,
    scopes: scopes::Scopes,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            recent: vec![(0, 0); RECENT].into(),
            stacks: FastMap::default(),
            frames: FastMap::default(),
            scopes: Default::default(),
        }
    }
}

#[inline]
fn identity(running: &RunningFrame) -> u64 {
    let place = mix(0, running.code as u64) ^ running.position as u64;
    mix(0, place) ^ code_generations::of(running.code)
}

impl Cache {
    #[inline]
    pub fn current(
        &mut self,
        root: StackId,
        modes: Option<Modes>,
        table: &mut StackTable,
    ) -> (StackId, StackId) {
        // SAFETY: the one cache is the recorder's, so its lock is held, and the frames do not outlive
        // this call.
        let frames = interpreter().and_then(|interpreter| unsafe { interpreter.own_frames() });
        let (stack, modules) =
            frames.as_ref().map_or((root, 0), |frames| self.stack_and_modules(frames, root, table));
        (stack, modes.map_or(0, |modes| self.scopes.current(frames, modules, modes, table)))
    }

    #[inline]
    fn stack_and_modules(
        &mut self,
        frames: &layout::Frames,
        root: StackId,
        table: &mut StackTable,
    ) -> (StackId, u64) {
        let seed = code_generations::total() << 32 | u64::from(root);
        let module_call = self.scopes.module_call();
        let (fingerprint, mut modules) = frames.fingerprint(seed, module_call);
        let place = fingerprint as usize % RECENT;
        if self.recent[place].0 != fingerprint {
            let stack = self.look_up(frames.clone(), root, table);
            self.recent[place] = (fingerprint, stack);
            // The look-up may have met a module's call for the first time.
            if self.scopes.module_call() != module_call {
                modules = frames.fingerprint(seed, self.scopes.module_call()).1;
            }
        }
        (self.recent[place].1, modules)
    }

    #[inline(never)]
    fn look_up(&mut self, frames: layout::Frames, root: StackId, table: &mut StackTable) -> StackId {
        let key = frames.clone().fold(mix(0, root.into()), |key, running| mix(key, identity(&running)));
        match self.stacks.get(&key) {
            Some(&known) => known,
            None => self.learn(key, frames, root, table),
        }
    }

    #[cold]
    fn learn(&mut self, key: u64, frames: layout::Frames, root: StackId, table: &mut StackTable) -> StackId {
        if self.stacks.len().max(self.frames.len()) >= MAX_ENTRIES {
            *self = Self::default();
        }
        let layout = frames.layout();
        let innermost_first: Vec<RunningFrame> = frames.collect();
        let stack = innermost_first.iter().rev().fold(root, |parent, running| {
            let frame = self.frames.entry(identity(running)).or_insert_with(|| {
                // SAFETY: the activation is one of this thread's own frames.
                let (file, function, line) = unsafe { code::describe(layout, running) }?;
                self.scopes.consider(running.code, &file, &function);
                Some(Frame::Python { file: table.text(&file), function: table.text(&function), line })
            });
            frame.map_or(parent, |frame| table.call(parent, frame))
        });
        self.stacks.insert(key, stack);
        stack
    }
}
