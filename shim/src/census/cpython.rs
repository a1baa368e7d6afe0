//! What the census process uses of CPython. It is all looked up beforehand, since a thread that the
//! census process has lost may hold the loader's lock.
//!
//! Each function needs the GIL, and live objects of the types that CPython documents.

use std::ffi::{CStr, c_char, c_int};

use crate::cpython::{Object, symbols};

/// A `PyMethodDef`.
#[repr(C)]
pub struct Method {
    pub name: Option<&'static u8>,
    pub function: Option<unsafe extern "C" fn(Object, Object) -> Object>,
    pub flags: c_int,
    pub documentation: usize,
}

symbols! {
    Cpython
    functions {
        PyErr_Clear: unsafe extern "C" fn(),
        PyEval_SetTrace: unsafe extern "C" fn(usize, Object),
        PyEval_SetProfile: unsafe extern "C" fn(usize, Object),
        PyInterpreterState_Get: unsafe extern "C" fn() -> usize,
        _PyInterpreterState_SetEvalFrameFunc: unsafe extern "C" fn(usize, usize),
        PyImport_ImportModule: unsafe extern "C" fn(*const c_char) -> Object,
        PyImport_AddModule: unsafe extern "C" fn(*const c_char) -> Object,
        PyModule_AddFunctions: unsafe extern "C" fn(Object, *const Method) -> c_int,
        PyModule_GetDict: unsafe extern "C" fn(Object) -> Object,
        PyRun_StringFlags: unsafe extern "C" fn(*const c_char, c_int, Object, Object, usize) -> Object,
        PyObject_CallMethod: unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object,
        PyArg_ParseTuple: unsafe extern "C" fn(Object, *const c_char, ...) -> c_int,
        Py_BuildValue: unsafe extern "C" fn(*const c_char, ...) -> Object,
        PyBytes_FromStringAndSize: unsafe extern "C" fn(*const u8, isize) -> Object,
        PyBytes_AsStringAndSize: unsafe extern "C" fn(Object, &mut *const u8, &mut isize) -> c_int,
        PyLong_AsSsize_t: unsafe extern "C" fn(Object) -> isize,
        Py_DecRef: unsafe extern "C" fn(Object),
        PyList_New: unsafe extern "C" fn(isize) -> Object,
        PyList_Append: unsafe extern "C" fn(Object, Object) -> c_int,
        PyList_Size: unsafe extern "C" fn(Object) -> isize,
        PyList_GetItem: unsafe extern "C" fn(Object, isize) -> Object,
        PyTuple_Size: unsafe extern "C" fn(Object) -> isize,
        PyTuple_GetItem: unsafe extern "C" fn(Object, isize) -> Object,
        PyDict_Next: unsafe extern "C" fn(Object, &mut isize, &mut Object, &mut Object) -> c_int,
        PyType_IsSubtype: unsafe extern "C" fn(Object, Object) -> c_int,
        PyObject_GC_IsTracked: unsafe extern "C" fn(Object) -> c_int,
    }
    optional_functions {
        PyGC_Disable: unsafe extern "C" fn() -> c_int,
    }
    objects {
        _PyEval_EvalFrameDefault,
        _Py_TrueStruct,
        _Py_FalseStruct,
        PyType_Type,
        PyModule_Type,
        PyFunction_Type,
        PyFrame_Type,
        PyDict_Type,
        PyList_Type,
    }
}

impl Cpython {
    /// # Safety
    /// The GIL must be held, and the items must be live objects.
    pub unsafe fn list(&self, items: impl IntoIterator<Item = Object>) -> Object {
        // SAFETY: the caller's promise.
        unsafe {
            let list = (self.PyList_New)(0);
            if list != 0 && items.into_iter().all(|item| (self.PyList_Append)(list, item) == 0) {
                list
            } else {
                0
            }
        }
    }

    /// # Safety
    /// The GIL must be held.
    pub unsafe fn value(&self, format: &CStr, word: usize) -> Object {
        // SAFETY: the caller's promise. Each format that is used takes one word, or none.
        unsafe { (self.Py_BuildValue)(format.as_ptr(), word) }
    }
}
