//! The C types that the driver and the runtime have in common, and safe ways to take C's pointers.

use std::ffi::{CStr, c_char};

use crate::status::{INVALID_VALUE, Result};

/// Any opaque CUDA object.
pub type Handle = usize;
/// A device or host address.
pub type Address = usize;
/// A pointer argument that the simulator does not follow.
pub type Unused = usize;
pub type Device = i32;
/// A pointer that C passes for a result. It may be null.
pub type Out<'a, T> = Option<&'a mut T>;
/// A pointer that C passes for reading. It may be null.
pub type In<'a, T> = Option<&'a T>;

pub fn required<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or(INVALID_VALUE)
}

pub fn put<T>(out: Out<T>, value: T) -> Result {
    *required(out)? = value;
    Ok(())
}

pub fn put_if_wanted<T>(out: Out<T>, value: T) {
    if let Some(out) = out {
        *out = value;
    }
}

pub fn ensure(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(INVALID_VALUE) }
}

/// Whether an entry point takes the null stream to mean the calling thread's own.
pub const fn is_per_thread(name: &str) -> bool {
    matches!(name.as_bytes(), [.., b'_', b'p', b't', b's', b'z'] | [.., b'_', b'p', b't', b'd', b's'])
}

/// A string from C. Only C can make one.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text<'a>(*const c_char, std::marker::PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub fn read(self) -> Result<&'a str> {
        ensure(!self.0.is_null())?;
        // SAFETY: the API requires a terminated string that lasts for the call.
        unsafe { CStr::from_ptr(self.0) }.to_str().map_err(|_| INVALID_VALUE)
    }
}

impl<'a> From<&'a CStr> for Text<'a> {
    fn from(text: &'a CStr) -> Self {
        Text(text.as_ptr(), std::marker::PhantomData)
    }
}

/// An array from C, whose length is another argument.
#[repr(transparent)]
pub struct Items<T>(*mut T);

impl<T> Items<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// # Safety
    /// `length` is the length that the caller gave for this array.
    pub unsafe fn slice(&mut self, length: usize) -> Result<&mut [T]> {
        ensure(!self.is_null())?;
        // SAFETY: the pointer is not null, and the API requires it to hold `length` items.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.0, length) })
    }
}

impl Items<u8> {
    /// Stores as much of the text as fits, with a terminator.
    ///
    /// # Safety
    /// As for [`Items::slice`].
    pub unsafe fn put_text(mut self, capacity: usize, text: &str) -> Result {
        ensure(capacity > 0)?;
        // SAFETY: the caller's promise.
        let buffer = unsafe { self.slice(capacity) }?;
        let length = text.len().min(capacity - 1);
        buffer[..length].copy_from_slice(&text.as_bytes()[..length]);
        buffer[length] = 0;
        Ok(())
    }
}

impl<T> From<&mut [T]> for Items<T> {
    fn from(items: &mut [T]) -> Self {
        Items(items.as_mut_ptr())
    }
}

/// Passed by value, so its size is part of the calling convention.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle(pub [u8; 64]);

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ArrayShape {
    pub width: usize,
    pub height: usize,
    pub depth: usize,
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The runtime's field is 64 bits wide. The driver's is 32, followed by padding.
    pub shared_bytes: [u32; 2],
    pub stream: Handle,
    pub attributes: Unused,
    pub attribute_count: u32,
}
