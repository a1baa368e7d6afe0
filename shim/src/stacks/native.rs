//! The calling thread's native stack.

use std::ffi::{c_int, c_void};

use super::modules::ModuleList;
use crate::loader;

const MAX_DEPTH: usize = 96;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        callback: unsafe extern "C" fn(*mut c_void, &mut Addresses) -> c_int,
        state: &mut Addresses,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

#[repr(C)]
struct Addresses {
    innermost_first: [usize; MAX_DEPTH],
    len: usize,
}

/// All that must be gathered about a call before the recorder's lock is taken. Unwinding and
/// listing modules take the loader's lock, and a library's constructor may call CUDA under that.
pub struct Backtrace {
    addresses: Addresses,
    pub(super) modules: Option<ModuleList>,
}

impl Backtrace {
    /// `are_known` says whether the recorder can already place these return addresses.
    pub fn here(are_known: impl FnOnce(&[usize]) -> bool) -> Self {
        unsafe extern "C" fn callback(context: *mut c_void, addresses: &mut Addresses) -> c_int {
            const END_OF_STACK: c_int = 5;
            // SAFETY: the unwinder passes its own live context.
            let address = unsafe { _Unwind_GetIP(context) };
            match addresses.innermost_first.get_mut(addresses.len) {
                Some(slot) if address != 0 => *slot = address,
                _ => return END_OF_STACK,
            }
            addresses.len += 1;
            0
        }

        let mut addresses = Addresses { innermost_first: [0; MAX_DEPTH], len: 0 };
        // SAFETY: `callback` takes the state that it is given here.
        loader::excluding_fork(|| unsafe { _Unwind_Backtrace(callback, &mut addresses) });
        let modules = if are_known(&addresses.innermost_first[..addresses.len]) {
            None
        } else {
            Some(ModuleList::now())
        };
        super::python::attach(modules.is_some());
        Self { addresses, modules }
    }

    pub(super) fn return_addresses(&self) -> &[usize] {
        &self.addresses.innermost_first[..self.addresses.len]
    }
}
