//! State that a child of `fork` must never see.
//!
//! A fork handler cannot promise that: `_Fork` and the raw system call run none, and those that
//! other libraries registered earlier run first. So the kernel is asked to clear it.

const PAGE: usize = 4096;

/// A static on a page of its own.
#[repr(align(4096))]
pub struct WipeOnFork<T>(T);

impl<T> WipeOnFork<T> {
    /// # Safety
    /// All zeros must be a valid `T`, and `T` must allow change through a shared reference.
    pub const unsafe fn new(value: T) -> Self {
        Self(value)
    }

    /// From now on, a child finds the static filled with zeros.
    ///
    /// The kernel refuses for a page that has a file behind it, which is where any static lies that
    /// does not begin as zeros. It also refuses before Linux 4.14, so fork handlers are still needed.
    pub fn enable(&'static self) {
        const { assert!(size_of::<Self>() == PAGE) };
        // SAFETY: the page holds nothing else, and the advice leaves this process's copy alone. The
        // child's copy is valid by the promise of `new`.
        unsafe { libc::madvise(std::ptr::from_ref(self).cast_mut().cast(), PAGE, libc::MADV_WIPEONFORK) };
    }
}

impl<T> std::ops::Deref for WipeOnFork<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}
