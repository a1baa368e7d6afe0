//! Finds the function that a caller of one of our exported symbols would have reached without us.

use std::ffi::CStr;

use super::real;
use super::table::{HOOKS, RUNTIME_VERSIONS, STUBS_PER_HOOK};
use crate::guard::preserving_errno;
use crate::loader;

/// The hook of an exported stub, and its target for the code at `caller`.
pub fn resolve(stub: u32, caller: usize) -> (usize, Option<usize>) {
    let hook = stub as usize / STUBS_PER_HOOK;
    let variant = stub as usize % STUBS_PER_HOOK;
    let target = loader::cached([stub.into(), caller as u64], || {
        let version = variant.checked_sub(1).map(|index| RUNTIME_VERSIONS[index]);
        preserving_errno(|| look_up(HOOKS[hook].symbol, version, caller))
    });
    (hook, target)
}

fn look_up(name: &CStr, version: Option<&CStr>, caller: usize) -> Option<usize> {
    let mut first = None;
    let second = loader::later_definitions(name, version, |address| {
        if first.is_some() {
            return Some(address);
        }
        first = Some(address);
        None
    });
    let first = first?;
    if second.is_none() || loader::comes_before_libc(first) {
        return Some(first);
    }
    // Wheels bundle renamed copies of one runtime, and only the loader knows which is in scope.
    // Asking it erases a pending `dlerror` and waits for any `dlopen`, so it is the last resort.
    in_scope_of(caller, name, version).or(Some(first))
}

/// Asks the loader for `name` as the code at `caller` sees it, leaving ourselves out.
pub fn in_scope_of(caller: usize, name: &CStr, version: Option<&CStr>) -> Option<usize> {
    let search = |handle| {
        // SAFETY: both calls below pass a valid handle, and the names are C strings.
        let found = unsafe {
            match version {
                Some(version) => libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) as usize,
                None => real::dlsym(handle, name),
            }
        };
        // SAFETY: the call has no preconditions. It drops the error that a miss leaves behind.
        unsafe { libc::dlerror() };
        if found == 0 || loader::is_our_address(found) { None } else { Some(found) }
    };
    search(libc::RTLD_NEXT).or_else(|| {
        let handle = loader::open_again(loader::scope_root(caller)?)?;
        let found = search(handle);
        // SAFETY: this gives back the reference taken above. It unloads nothing, so it goes past our hook.
        unsafe { real::dlclose(handle) };
        found
    })
}
