//! Finds the function that a caller of one of our exported symbols would have reached without us.

use std::ffi::CStr;

use super::table::{HOOKS, RUNTIME_VERSIONS, STUBS_PER_HOOK};
use crate::guard::preserving_errno;
use crate::loader;

/// The hook of an exported stub, and its target for the code at `caller`.
pub fn resolve(stub: u32, caller: usize) -> (usize, Option<usize>) {
    let (hook, variant) = (stub as usize / STUBS_PER_HOOK, stub as usize % STUBS_PER_HOOK);
    let target = loader::cached([stub.into(), caller as u64], || {
        let version = variant.checked_sub(1).map(|index| RUNTIME_VERSIONS[index]);
        preserving_errno(|| look_up(HOOKS[hook].symbol, version, caller))
    });
    (hook, target)
}

fn look_up(name: &CStr, version: Option<&CStr>, caller: usize) -> Option<usize> {
    let mut first = None;
    let has_rival =
        loader::later_definitions(name, version, |address| first.replace(first.unwrap_or(address)));
    // Wheels bundle renamed copies of one runtime, and only the loader knows which is in scope.
    // Asking it erases a pending `dlerror` and waits for any `dlopen`, so it is the last resort.
    let is_in_doubt = has_rival.is_some_and(|first| !loader::comes_before_libc(first));
    is_in_doubt.then(|| in_scope_of(caller, name, version)).flatten().or(first)
}

/// Asks the loader for `name` as the code at `caller` sees it, leaving ourselves out.
pub fn in_scope_of(caller: usize, name: &CStr, version: Option<&CStr>) -> Option<usize> {
    let search = |handle| {
        let found = match version {
            // SAFETY: the handle is valid and both names are C strings.
            Some(version) => (unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) }) as usize,
            None => super::dlsym::real(handle, name),
        };
        // SAFETY: the call has no preconditions. It drops the error that a miss leaves behind.
        unsafe { libc::dlerror() };
        Some(found).filter(|&found| found != 0 && !loader::is_our_address(found))
    };
    search(libc::RTLD_NEXT).or_else(|| {
        let handle = loader::open_again(loader::scope_root(caller)?)?;
        let found = search(handle);
        // SAFETY: this gives back the reference taken above. It unloads nothing, so it goes past our hook.
        unsafe {
            crate::raw::function::<extern "C" fn(*mut libc::c_void) -> libc::c_int>(
                super::observed::real_dlclose(),
            )(handle)
        };
        found
    })
}
