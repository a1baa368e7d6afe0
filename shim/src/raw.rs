//! Reading memory whose layout belongs to someone else.

/// # Safety
/// `base + offset` must be readable for the size of `T`, and hold a valid `T`.
#[inline]
pub unsafe fn read<T: Copy>(base: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { ((base + offset) as *const T).read_unaligned() }
}

/// # Safety
/// `F` must be the function pointer type of the code at `address`.
#[inline]
pub unsafe fn function<F: Copy>(address: usize) -> F {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: the sizes are equal, and the rest is the caller's promise.
    unsafe { std::mem::transmute_copy(&address) }
}
