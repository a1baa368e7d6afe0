//! Where each CPython keeps its frames, on x86-64. The offsets are those of its own headers, and
//! hold throughout a minor version. All differences between versions are data in this file.

use super::lines::LineTable;
use crate::hash::{mix, stir};
use crate::raw::read;

#[derive(Clone, Copy)]
pub struct Layout {
    minor: u32,
    /// `PyCode_Type.tp_basicsize`. A build with other object headers fails this check.
    code_size: usize,
    /// The size of `PyObject`.
    pub header: usize,
    thread_frame: usize,
    /// In 3.11 and 3.12 the thread points to a C frame, and that to the Python frame.
    c_frame: Option<usize>,
    previous: usize,
    code: usize,
    /// Where a frame's variables begin.
    variables: usize,
    pub position: Position,
    pub file: usize,
    pub function: usize,
    pub first_line: usize,
    pub line_table: usize,
    pub line_format: LineTable,
    pub strings: Strings,
}

/// How a frame says which instruction it is at.
#[derive(Clone, Copy)]
pub enum Position {
    /// An `int` in the frame, counting units of this many bytes.
    Index { at: usize, unit: usize },
    /// A pointer into the bytecode, which ends the code object.
    Pointer {
        at: usize,
        owner: usize,
        bytecode: usize,
        first_traceable: usize,
        /// Free-threaded builds give each thread a copy: the frame's index, and the code's array.
        copies: Option<(usize, usize)>,
    },
}

#[derive(Clone, Copy)]
pub struct Strings {
    pub ascii_data: usize,
    pub compact_data: usize,
    /// The first bit of `kind` in the state word. `compact` and `ascii` follow its three bits.
    pub kind_shift: u32,
}

const PYTHON_3_9: Layout = Layout {
    minor: 9,
    code_size: 176,
    header: 16,
    thread_frame: 24,
    c_frame: None,
    previous: 24,
    code: 32,
    variables: 360,
    position: Position::Index { at: 104, unit: 1 },
    file: 104,
    function: 112,
    first_line: 40,
    line_table: 120,
    line_format: LineTable::Lnotab,
    strings: Strings { ascii_data: 48, compact_data: 72, kind_shift: 2 },
};

const PYTHON_3_10: Layout = Layout {
    minor: 10,
    variables: 352,
    position: Position::Index { at: 96, unit: 2 },
    line_format: LineTable::Ranges,
    ..PYTHON_3_9
};

const fn pointer(owner: usize, bytecode: usize, first_traceable: usize) -> Position {
    Position::Pointer { at: 56, owner, bytecode, first_traceable, copies: None }
}

const PYTHON_3_11: Layout = Layout {
    minor: 11,
    code_size: 184,
    thread_frame: 56,
    c_frame: Some(8),
    previous: 48,
    variables: 72,
    position: pointer(69, 184, 168),
    file: 112,
    function: 120,
    first_line: 72,
    line_table: 136,
    line_format: LineTable::Locations,
    ..PYTHON_3_9
};

const PYTHON_3_12: Layout = Layout {
    minor: 12,
    code_size: 192,
    c_frame: Some(0),
    previous: 8,
    code: 0,
    position: pointer(70, 192, 176),
    first_line: 68,
    strings: Strings { ascii_data: 40, compact_data: 56, kind_shift: 2 },
    ..PYTHON_3_11
};

const PYTHON_3_13: Layout = Layout {
    minor: 13,
    code_size: 200,
    thread_frame: 72,
    c_frame: None,
    position: pointer(70, 200, 184),
    ..PYTHON_3_12
};

const PYTHON_3_14: Layout =
    Layout { minor: 14, code_size: 208, variables: 80, position: pointer(74, 208, 192), ..PYTHON_3_13 };

const PYTHON_3_14_FREE_THREADED: Layout = Layout {
    code_size: 232,
    header: 32,
    position: Position::Pointer {
        at: 56,
        owner: 78,
        bytecode: 232,
        first_traceable: 208,
        copies: Some((72, 224)),
    },
    file: 128,
    function: 136,
    first_line: 84,
    line_table: 152,
    strings: Strings { ascii_data: 56, compact_data: 72, kind_shift: 8 },
    ..PYTHON_3_14
};

static LAYOUTS: [Layout; 7] =
    [PYTHON_3_9, PYTHON_3_10, PYTHON_3_11, PYTHON_3_12, PYTHON_3_13, PYTHON_3_14, PYTHON_3_14_FREE_THREADED];

/// Owners from this value up are the interpreter's own entry frames.
const FIRST_INTERNAL_OWNER: u8 = 3;
/// From 3.14 the low bits of a frame's pointers to objects are a tag.
const POINTER_TAG: usize = 3;

impl Layout {
    /// # Safety
    /// `code_type` must be the address of `PyCode_Type`.
    pub unsafe fn detect(minor: u32, code_type: usize) -> Option<&'static Self> {
        // SAFETY: tp_basicsize comes two words after the header, well inside any type object.
        let fits =
            |layout: &Self| unsafe { read::<usize>(code_type, layout.header + 16) } == layout.code_size;
        LAYOUTS.iter().find(|layout| layout.minor == minor && fits(layout))
    }

    /// # Safety
    /// `thread` must be the calling thread's live `PyThreadState`, and the result must be used
    /// before the thread returns to Python.
    #[inline]
    pub unsafe fn frames(&'static self, thread: usize) -> Frames {
        // SAFETY: the caller's promise; a thread's C frame pointer is never left dangling.
        let next = unsafe {
            let first: usize = read(thread, self.thread_frame);
            match self.c_frame {
                Some(offset) if first != 0 => read(first, offset),
                _ => first,
            }
        };
        Frames { layout: self, next }
    }

    /// The object in a frame's first variable, or 0.
    ///
    /// # Safety
    /// `frame` must be one of the calling thread's own, of a function that has a variable.
    #[inline]
    pub unsafe fn first_variable(&self, frame: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { read::<usize>(frame, self.variables) & !POINTER_TAG }
    }

    /// # Safety
    /// `object` must be a live object.
    #[inline]
    pub unsafe fn class(&self, object: usize) -> usize {
        // SAFETY: ob_type is the last word of the header.
        unsafe { read(object, self.header - 8) }
    }
}

/// A running function.
pub struct RunningFrame {
    pub frame: usize,
    pub code: usize,
    /// The raw index or pointer.
    pub position: usize,
}

/// The calling thread's frames, innermost first.
#[derive(Clone)]
pub struct Frames {
    layout: &'static Layout,
    next: usize,
}

impl Frames {
    pub fn layout(&self) -> &'static Layout {
        self.layout
    }

    /// A hash of where each frame is, and one of the modules being called. `module_call` is the live
    /// code object of such a call, or 0. Every tensor pays for this, so it reads as little as it can.
    #[inline]
    pub fn fingerprint(&self, seed: u64, module_call: usize) -> (u64, u64) {
        let code = self.layout.code;
        // SAFETY: `hash` passes this thread's own frames. The interpreter's entry frames have these
        // fields too.
        unsafe {
            match self.layout.position {
                // The pointer is into the code object, and so names that too.
                Position::Pointer { at, copies: None, .. } => {
                    self.hash(seed, module_call, |frame| read(frame, at))
                }
                Position::Pointer { at, .. } => {
                    self.hash(seed, module_call, |frame| mix(0, read(frame, code)) ^ read::<u64>(frame, at))
                }
                Position::Index { at, .. } => self.hash(seed, module_call, |frame| {
                    mix(0, read(frame, code)) ^ u64::from(read::<u32>(frame, at))
                }),
            }
        }
    }

    #[inline]
    fn hash(&self, seed: u64, module_call: usize, word_of: impl Fn(usize) -> u64) -> (u64, u64) {
        let layout = self.layout;
        let mut frame = self.next;
        let mut hash = mix(0, seed);
        let mut modules = 0;
        while frame != 0 {
            hash = stir(hash, word_of(frame));
            // SAFETY: `frame` is on this thread's own stack of frames, by the promise of `frames`.
            // A module's call keeps the module alive in its first variable.
            unsafe {
                if module_call != 0
                    && read::<usize>(frame, layout.code) & !POINTER_TAG == module_call
                    && let module @ 1.. = layout.first_variable(frame)
                {
                    modules = stir(stir(modules, module as u64), layout.class(module) as u64);
                }
                frame = read(frame, layout.previous);
            }
        }
        (mix(0, hash), modules)
    }
}

impl Iterator for Frames {
    type Item = RunningFrame;

    #[inline]
    fn next(&mut self) -> Option<RunningFrame> {
        while self.next != 0 {
            let frame = self.next;
            // SAFETY: `frame` is on this thread's own stack of frames, by the promise of `frames`.
            unsafe {
                self.next = read(frame, self.layout.previous);
                let position = match self.layout.position {
                    Position::Index { at, .. } => read::<i32>(frame, at) as usize,
                    Position::Pointer { owner, .. } if read::<u8>(frame, owner) >= FIRST_INTERNAL_OWNER => {
                        continue;
                    }
                    Position::Pointer { at, .. } => read(frame, at),
                };
                let code = read::<usize>(frame, self.layout.code) & !POINTER_TAG;
                return Some(RunningFrame { frame, code, position });
            }
        }
        None
    }
}
