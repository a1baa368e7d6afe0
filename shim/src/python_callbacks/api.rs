//! The part of CPython's stable API that the callbacks use, so any CPython 3 will do.

use std::ffi::{CStr, c_char, c_int, c_long};

use once_cell::race::OnceBox;

use crate::cpython::{Object, non_null, symbols};

/// A `PyMethodDef`.
#[repr(C)]
pub struct Method {
    pub name: &'static u8,
    pub function: unsafe extern "C-unwind" fn(Object, Object) -> Object,
    pub flags: c_int,
    pub documentation: usize,
}

symbols! {
    /// All but `Py_AddPendingCall` need the GIL. Those that can run Python code can end a daemon thread,
    /// by unwinding.
    Api
    functions {
        Py_AddPendingCall: unsafe extern "C" fn(unsafe extern "C-unwind" fn(usize) -> c_int, usize) -> c_int,
        PyImport_ImportModuleLevel:
            unsafe extern "C-unwind" fn(*const c_char, Object, Object, Object, c_int) -> Object,
        PyCFunction_NewEx: unsafe extern "C-unwind" fn(&'static Method, Object, Object) -> Object,
        PyObject_GetAttrString: unsafe extern "C-unwind" fn(Object, *const c_char) -> Object,
        PyObject_CallFunctionObjArgs: unsafe extern "C-unwind" fn(Object, ...) -> Object,
        PySys_GetObject: unsafe extern "C" fn(*const c_char) -> Object,
        PyTuple_GetItem: unsafe extern "C" fn(Object, isize) -> Object,
        PyUnicode_AsUTF8: unsafe extern "C" fn(Object) -> *const c_char,
        PyDict_GetItemString: unsafe extern "C" fn(Object, *const c_char) -> Object,
        PyLong_AsLong: unsafe extern "C-unwind" fn(Object) -> c_long,
        PyBool_FromLong: unsafe extern "C" fn(c_long) -> Object,
        Py_DecRef: unsafe extern "C-unwind" fn(Object),
        PyErr_ExceptionMatches: unsafe extern "C" fn(Object) -> c_int,
        PyErr_Clear: unsafe extern "C-unwind" fn(),
    }
    optional_functions {}
    objects {
        PyExc_Exception,
    }
}

impl Api {
    pub fn get() -> Option<&'static Self> {
        static API: OnceBox<Api> = OnceBox::new();
        API.get_or_try_init(|| Self::find().map(Box::new).ok_or(())).ok()
    }

    /// Gives `work` a new reference, and then releases that. A null one means that an error is set.
    ///
    /// # Safety
    /// The GIL must be held, and `object` must be null or a reference that the caller owns.
    pub unsafe fn with<R>(&self, object: Object, work: impl FnOnce(Object) -> Option<R>) -> Option<R> {
        let result = work(non_null(object)?);
        // SAFETY: the caller's promise.
        unsafe { (self.Py_DecRef)(object) };
        result
    }

    /// Gives `work` an attribute of `object`.
    ///
    /// # Safety
    /// The GIL must be held, and `object` must be live.
    pub unsafe fn with_attribute<R>(
        &self,
        object: Object,
        name: &CStr,
        work: impl FnOnce(Object) -> Option<R>,
    ) -> Option<R> {
        // SAFETY: the caller's promise, and the call gives a new reference.
        unsafe { self.with((self.PyObject_GetAttrString)(object, name.as_ptr()), work) }
    }

    /// The UTF-8 of a `str`. For any other object it sets an error.
    ///
    /// # Safety
    /// The GIL must be held, and `object` must be null or live.
    pub unsafe fn text(&self, object: Object) -> Option<Vec<u8>> {
        // SAFETY: the caller's promise. A result that is not null is a C string that lives as long as
        // `object`.
        unsafe {
            let text = (self.PyUnicode_AsUTF8)(non_null(object)?).as_ref()?;
            Some(CStr::from_ptr(text).to_bytes().to_vec())
        }
    }
}
