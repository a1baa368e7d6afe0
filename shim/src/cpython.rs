//! Finds CPython's symbols in the process. The shim is not linked to it.

use std::ffi::CStr;

use crate::{loader, raw};

/// A `PyObject *`.
pub type Object = usize;

/// Turns a null result into `None`.
pub fn non_null(object: Object) -> Option<Object> {
    if object == 0 { None } else { Some(object) }
}

/// # Safety
/// `F` must be the type of CPython's function `name`.
pub unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    loader::first_definition(name).map(|address| unsafe { raw::function(address) })
}

/// Defines a struct with a field for each symbol, under its own name, and a `find` that fills it. Each
/// signature must be that of the function in CPython 3.9 to 3.14. An object's field is its address.
macro_rules! symbols {
    (
        $(#[$doc:meta])* $name:ident
        functions { $($function:ident: $signature:ty,)* }
        optional_functions { $($optional:ident: $optional_signature:ty,)* }
        objects { $($object:ident,)* }
    ) => {
        $(#[$doc])*
        #[expect(non_snake_case)]
        pub struct $name {
            $(pub $function: $signature,)*
            $(pub $optional: Option<$optional_signature>,)*
            $(pub $object: usize,)*
        }

        impl $name {
            pub fn find() -> Option<Self> {
                use $crate::cpython::function;
                use $crate::loader::first_definition;
                use $crate::raw::c_name;

                // SAFETY: each field has the signature of the function that fills it.
                unsafe {
                    Some(Self {
                        $($function: function(const { c_name(concat!(stringify!($function), "\0")) })?,)*
                        $($optional: function(const { c_name(concat!(stringify!($optional), "\0")) }),)*
                        $($object: first_definition(const { c_name(concat!(stringify!($object), "\0")) })?,)*
                    })
                }
            }
        }
    };
}
pub(crate) use symbols;
