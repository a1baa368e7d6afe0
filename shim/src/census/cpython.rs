//! What the snapshot uses of CPython. It is all looked up beforehand, since a thread that the
//! snapshot has lost may hold the loader's lock.
//!
//! Each function needs the GIL, and live objects of the types that CPython documents.

use std::ffi::{CStr, c_char, c_int};

use crate::loader::first_definition;
use crate::stacks::python::function;

pub type Object = usize;

/// A `PyMethodDef`.
#[repr(C)]
pub struct Method {
    pub name: Option<&'static u8>,
    pub function: Option<unsafe extern "C" fn(Object, Object) -> Object>,
    pub flags: c_int,
    pub documentation: usize,
}

macro_rules! cpython {
    (
        functions { $($field:ident = $name:literal: $signature:ty,)* }
        objects { $($object:ident = $symbol:literal,)* }
    ) => {
        pub struct Cpython {
            $(pub $field: $signature,)*
            $(pub $object: Object,)*
            /// From Python 3.10.
            pub disable_collector: Option<unsafe extern "C" fn() -> c_int>,
        }

        impl Cpython {
            pub fn find() -> Option<Self> {
                // SAFETY: each field has the signature of the function that fills it, in CPython 3.9 to 3.14.
                unsafe {
                    Some(Self {
                        $($field: function($name)?,)*
                        $($object: first_definition($symbol)?,)*
                        disable_collector: function(c"PyGC_Disable"),
                    })
                }
            }
        }
    };
}

cpython! {
    functions {
        clear_error = c"PyErr_Clear": unsafe extern "C" fn(),
        set_trace = c"PyEval_SetTrace": unsafe extern "C" fn(usize, Object),
        set_profile = c"PyEval_SetProfile": unsafe extern "C" fn(usize, Object),
        interpreter_state = c"PyInterpreterState_Get": unsafe extern "C" fn() -> usize,
        set_evaluator = c"_PyInterpreterState_SetEvalFrameFunc": unsafe extern "C" fn(usize, usize),
        import = c"PyImport_ImportModule": unsafe extern "C" fn(*const c_char) -> Object,
        add_module = c"PyImport_AddModule": unsafe extern "C" fn(*const c_char) -> Object,
        add_functions = c"PyModule_AddFunctions": unsafe extern "C" fn(Object, *const Method) -> c_int,
        module_dict = c"PyModule_GetDict": unsafe extern "C" fn(Object) -> Object,
        run_string = c"PyRun_StringFlags": unsafe extern "C" fn(*const c_char, c_int, Object, Object, usize) -> Object,
        call_method = c"PyObject_CallMethod": unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object,
        parse = c"PyArg_ParseTuple": unsafe extern "C" fn(Object, *const c_char, ...) -> c_int,
        build = c"Py_BuildValue": unsafe extern "C" fn(*const c_char, ...) -> Object,
        new_bytes = c"PyBytes_FromStringAndSize": unsafe extern "C" fn(*const u8, isize) -> Object,
        bytes_and_size = c"PyBytes_AsStringAndSize": unsafe extern "C" fn(Object, &mut *const u8, &mut isize) -> c_int,
        integer = c"PyLong_AsSsize_t": unsafe extern "C" fn(Object) -> isize,
        release = c"Py_DecRef": unsafe extern "C" fn(Object),
        new_list = c"PyList_New": unsafe extern "C" fn(isize) -> Object,
        append = c"PyList_Append": unsafe extern "C" fn(Object, Object) -> c_int,
        list_size = c"PyList_Size": unsafe extern "C" fn(Object) -> isize,
        list_item = c"PyList_GetItem": unsafe extern "C" fn(Object, isize) -> Object,
        tuple_size = c"PyTuple_Size": unsafe extern "C" fn(Object) -> isize,
        tuple_item = c"PyTuple_GetItem": unsafe extern "C" fn(Object, isize) -> Object,
        next_entry = c"PyDict_Next": unsafe extern "C" fn(Object, &mut isize, &mut Object, &mut Object) -> c_int,
        is_subtype = c"PyType_IsSubtype": unsafe extern "C" fn(Object, Object) -> c_int,
        is_tracked = c"PyObject_GC_IsTracked": unsafe extern "C" fn(Object) -> c_int,
    }
    objects {
        default_evaluator = c"_PyEval_EvalFrameDefault",
        true_value = c"_Py_TrueStruct",
        false_value = c"_Py_FalseStruct",
        type_type = c"PyType_Type",
        module_type = c"PyModule_Type",
        function_type = c"PyFunction_Type",
        frame_type = c"PyFrame_Type",
        dict_type = c"PyDict_Type",
        list_type = c"PyList_Type",
    }
}

impl Cpython {
    /// # Safety
    /// The GIL must be held, and the items must be live objects.
    pub unsafe fn list(&self, items: impl IntoIterator<Item = Object>) -> Object {
        // SAFETY: the caller's promise.
        unsafe {
            let list = (self.new_list)(0);
            if list != 0 && items.into_iter().all(|item| (self.append)(list, item) == 0) { list } else { 0 }
        }
    }

    /// # Safety
    /// The GIL must be held.
    pub unsafe fn value(&self, format: &CStr, word: usize) -> Object {
        // SAFETY: the caller's promise. Each format that is used takes one word, or none.
        unsafe { (self.build)(format.as_ptr(), word) }
    }
}
