//! Finds symbols by reading the loaded objects' own tables.
//!
//! `dlsym` will not do. It cannot see libraries loaded with `RTLD_LOCAL`, it erases the program's
//! pending `dlerror`, it may allocate, and it waits for any `dlopen` that is running constructors.

mod elf;

use std::ffi::{CStr, c_int, c_void};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

pub use elf::Object;

use crate::guard::wait_briefly_until;

static READERS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Runs `work`, which takes the loader's list lock, at a time when no thread is forking. glibc
/// does not release that lock in a child, whose next `dlopen` would then hang.
pub fn excluding_fork<R>(work: impl FnOnce() -> R) -> R {
    READERS.fetch_add(1, SeqCst);
    if FORKS.load(SeqCst) != 0 {
        READERS.fetch_sub(1, SeqCst);
        wait_briefly_until(|| FORKS.load(SeqCst) == 0);
        READERS.fetch_add(1, SeqCst);
    }
    let result = work();
    READERS.fetch_sub(1, SeqCst);
    result
}

pub extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    wait_briefly_until(|| READERS.load(SeqCst) == 0);
}

pub extern "C" fn after_fork() {
    FORKS.fetch_sub(1, SeqCst);
}

pub fn reset_after_fork() {
    FORKS.store(0, SeqCst);
    READERS.store(0, SeqCst);
}

/// Visits the loaded objects in load order, until `visit` returns something.
///
/// `visit` must not allocate: jemalloc and tcmalloc can take the same lock from inside their own.
pub fn find<R>(mut visit: impl FnMut(&Object<'_>) -> Option<R>) -> Option<R> {
    type Visitor<'a> = &'a mut dyn FnMut(&Object<'_>) -> ControlFlow<()>;

    unsafe extern "C" fn each(info: *mut libc::dl_phdr_info, _: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: glibc passes a valid description, and the pointer given to it below.
        let (object, visitor) = unsafe { (Object::new(&*info), &mut *visitor.cast::<Visitor<'_>>()) };
        visitor(&object).is_break().into()
    }

    let mut found = None;
    let mut visitor: Visitor<'_> = &mut |object| {
        found = visit(object);
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    // SAFETY: `visitor` outlives the call, and has the type that `each` expects.
    excluding_fork(|| unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visitor).cast()) });
    found
}

static CLOSES: AtomicU64 = AtomicU64::new(0);

/// Changes whenever a library may have been unloaded. A found address holds while this stands still.
///
/// The loader keeps such a count too, but reading that takes its lock. A hook that holds the GIL
/// would then deadlock with a Python callback that is listing libraries, as threadpoolctl's does.
#[inline]
pub fn generation() -> u64 {
    CLOSES.load(SeqCst)
}

pub fn note_close() {
    CLOSES.fetch_add(1, SeqCst);
}

/// The first definition of `name` in the process.
pub fn first_definition(name: &CStr) -> Option<usize> {
    find(|object| object.symbol(name, None))
}

/// Visits the definitions of `name` that come after ours, until `visit` returns something.
pub fn later_definitions<R>(
    name: &CStr,
    version: Option<&CStr>,
    mut visit: impl FnMut(usize) -> Option<R>,
) -> Option<R> {
    let mut past_us = false;
    find(|object| {
        if past_us {
            return object.symbol(name, version).and_then(&mut visit);
        }
        past_us = object.is_ours();
        None
    })
}

/// The definition of `name` that ours hides.
pub fn next_definition(name: &CStr) -> Option<usize> {
    later_definitions(name, None, Some)
}

pub fn is_our_address(address: usize) -> bool {
    // The linker defines these at the start of our image and the end of its code.
    unsafe extern "C" {
        safe static __ehdr_start: u8;
        safe static etext: u8;
    }
    (&raw const __ehdr_start as usize..&raw const etext as usize).contains(&address)
}

/// A file name copied out of the loader's list without allocating.
pub struct ObjectName([u8; libc::PATH_MAX as usize]);

impl ObjectName {
    fn of(object: &Object<'_>) -> Option<Self> {
        let mut copy = [0; libc::PATH_MAX as usize];
        let name = object.path().to_bytes_with_nul();
        copy.get_mut(..name.len())?.copy_from_slice(name);
        Some(Self(copy))
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

/// Makes sure that the object at `address` is never unloaded, for when we keep pointers into it.
#[inline(never)]
pub fn keep_loaded(address: usize) {
    let name = find(|object| object.contains(address).then(|| ObjectName::of(object))).flatten();
    if let Some(name) = name.filter(|name| !name.as_c_str().is_empty()) {
        // SAFETY: with RTLD_NOLOAD this only takes a reference to what is loaded already.
        unsafe { libc::dlopen(name.as_c_str().as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    }
}

/// The object whose `dlopen` brought in the code at `address`. That object's dependencies are
/// where the code's references are looked up when the global scope has no definition.
#[inline(never)]
pub fn scope_root(address: usize) -> Option<ObjectName> {
    let mut member = address;
    loop {
        // The loader's lock is recursive, and holding it keeps `object` alive for the inner search.
        let loaded_by = find(|object| {
            object.contains(member).then(|| {
                let earlier_user = |other: &Object<'_>| {
                    if other.contains(member) {
                        Some(None)
                    } else {
                        other.needs(object).then(|| Some(other.span().start))
                    }
                };
                find(earlier_user).flatten()
            })
        })?;
        match loaded_by {
            Some(user) => member = user,
            None => return find(|object| object.contains(member).then(|| ObjectName::of(object)))?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_are_found_as_the_loader_finds_them() {
        assert_eq!(first_definition(c"getpid"), Some(libc::getpid as *const () as usize));
        assert_eq!(first_definition(c"no_such_function"), None);
        let versioned = |version| find(|object| object.symbol(c"realpath", version));
        assert_eq!(versioned(None), versioned(Some(c"GLIBC_2.3")));
        assert!(versioned(Some(c"GLIBC_2.2.5")).is_some_and(|old| Some(old) != versioned(None)));
        assert_eq!(versioned(Some(c"GLIBC_1")), None);
    }
}
