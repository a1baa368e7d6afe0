//! The few functions of CPython's stable API that we call while Python itself holds the GIL for us.

use std::ffi::{CStr, c_char, c_int};

use once_cell::race::OnceBox;

use crate::loader;
use crate::stacks::python::function;

pub type Object = usize;

pub struct Api {
    pub add_pending_call: extern "C" fn(extern "C-unwind" fn(usize) -> c_int, usize) -> c_int,
    pub import: extern "C-unwind" fn(*const c_char, Object, Object, Object, c_int) -> Object,
    pub new_function: extern "C-unwind" fn(&'static Method, Object, Object) -> Object,
    pub attribute: extern "C-unwind" fn(Object, *const c_char) -> Object,
    pub call: unsafe extern "C-unwind" fn(Object, ...) -> Object,
    pub system_value: extern "C" fn(*const c_char) -> Object,
    pub tuple_item: extern "C" fn(Object, isize) -> Object,
    pub utf8: extern "C" fn(Object) -> *const c_char,
    pub dict_item: extern "C" fn(Object, *const c_char) -> Object,
    pub integer: extern "C-unwind" fn(Object) -> libc::c_long,
    pub boolean: extern "C" fn(libc::c_long) -> Object,
    pub release: extern "C-unwind" fn(Object),
    pub error_matches: extern "C" fn(Object) -> c_int,
    pub clear_error: extern "C-unwind" fn(),
    /// The address of `PyExc_Exception`.
    pub exception_class: usize,
}

impl Api {
    pub fn get() -> Option<&'static Self> {
        static API: OnceBox<Api> = OnceBox::new();
        API.get_or_try_init(|| Self::find().map(Box::new).ok_or(())).ok()
    }

    fn find() -> Option<Self> {
        // SAFETY: each field has the documented signature of the function that fills it.
        unsafe {
            Some(Self {
                add_pending_call: function(c"Py_AddPendingCall")?,
                import: function(c"PyImport_ImportModuleLevel")?,
                new_function: function(c"PyCFunction_NewEx")?,
                attribute: function(c"PyObject_GetAttrString")?,
                call: function(c"PyObject_CallFunctionObjArgs")?,
                system_value: function(c"PySys_GetObject")?,
                tuple_item: function(c"PyTuple_GetItem")?,
                utf8: function(c"PyUnicode_AsUTF8")?,
                dict_item: function(c"PyDict_GetItemString")?,
                integer: function(c"PyLong_AsLong")?,
                boolean: function(c"PyBool_FromLong")?,
                release: function(c"Py_DecRef")?,
                error_matches: function(c"PyErr_ExceptionMatches")?,
                clear_error: function(c"PyErr_Clear")?,
                exception_class: loader::first_definition(c"PyExc_Exception")?,
            })
        }
    }

    /// Uses a new reference and releases it. A null one means that an error is set.
    pub fn with<R>(&self, object: Object, work: impl FnOnce(Object) -> Option<R>) -> Option<R> {
        let result = work(Some(object).filter(|&object| object != 0)?);
        (self.release)(object);
        result
    }

    pub fn text(&self, object: Object) -> Option<Vec<u8>> {
        let text = (object != 0).then(|| (self.utf8)(object))?;
        // SAFETY: a result that is not null is a C string that lives as long as `object`.
        unsafe { text.as_ref().map(|text| CStr::from_ptr(text).to_bytes().to_vec()) }
    }
}

/// A `PyMethodDef`.
#[repr(C)]
pub struct Method {
    pub name: &'static u8,
    pub function: extern "C-unwind" fn(Object, Object) -> Object,
    pub flags: c_int,
    pub documentation: usize,
}
