//! What is done before and after the calls of a hooked function.

use vramwhy_format::Kind;

use super::call::Call;
use crate::ledger::Undo;

/// A driver call inside a runtime call of the same family is recorded in its place, under its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Allocate,
    Free,
    CreateContext,
    EndContext,
    /// Takes or gives back memory that no argument states.
    Resize,
    Other,
}

/// Which failures are worth a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failures {
    All,
    OutOfMemory,
    /// For calls that wait for kernels, and so are where a kernel's own error shows.
    OutOfMemoryAndKernels,
    /// For calls that programs use to probe.
    Ignored,
}

/// What a call asked for, as far as its arguments say.
#[derive(Default)]
pub struct Request {
    pub kind: Kind,
    pub size: Option<u64>,
    /// `None` stands for the current context's device.
    pub device: Option<u32>,
}

/// Each of its functions may rely on two things: the call is to a CUDA function that the table pairs with
/// this handler, and it has reached the stage that the function's field names.
#[derive(Clone, Copy)]
pub struct Handler {
    pub family: Family,
    pub failures: Failures,
    /// Runs before the real call, whose arguments the driver has not yet checked.
    pub before: Option<unsafe fn(&Call<'_>, &mut Undo)>,
    /// Runs after a success. Only then may the call's outputs be read.
    pub on_success: Option<unsafe fn(&Call<'_>)>,
    pub on_failure: Option<unsafe fn(&Call<'_>)>,
    /// Runs after a failure. It is told whether pointers among the arguments are known to be valid.
    pub request: Option<unsafe fn(&Call<'_>, bool) -> Request>,
    /// The words of arguments that are passed on the stack.
    pub stack_words: usize,
}

impl Handler {
    pub const fn new(family: Family) -> Self {
        Self {
            family,
            failures: Failures::All,
            before: None,
            on_success: None,
            on_failure: None,
            request: None,
            stack_words: 0,
        }
    }

    pub const fn after(family: Family, on_success: unsafe fn(&Call<'_>)) -> Self {
        Self { on_success: Some(on_success), ..Self::new(family) }
    }

    pub const fn allocating(
        on_success: unsafe fn(&Call<'_>),
        request: unsafe fn(&Call<'_>, bool) -> Request,
    ) -> Self {
        Self { request: Some(request), ..Self::after(Family::Allocate, on_success) }
    }

    pub const fn freeing(before: unsafe fn(&Call<'_>, &mut Undo)) -> Self {
        Self { before: Some(before), ..Self::new(Family::Free) }
    }

    /// For a call that changes no memory, but tells us something.
    pub const fn informational(on_success: unsafe fn(&Call<'_>)) -> Self {
        Self::after(Family::Other, on_success).with_failures(Failures::Ignored)
    }

    pub const fn with_failures(self, failures: Failures) -> Self {
        Self { failures, ..self }
    }

    pub const fn with_stack_words(self, stack_words: usize) -> Self {
        Self { stack_words, ..self }
    }
}
