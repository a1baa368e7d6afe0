//! Runs the census's Python in the snapshot, where nothing of the program's may run.

use std::ffi::{CStr, c_char, c_int};

use once_cell::race::OnceBox;

use crate::interpose::c_name;
use crate::loader;
use crate::stacks::python::function;

macro_rules! modules {
    ($($name:literal),*) => {
        [$((
            c_name(concat!("vramwhy_census.", $name, "\0")),
            c_name(concat!(include_str!(concat!("vramwhy_census/", $name, ".py")), "\0")),
        )),*]
    };
}

/// Each after those that it imports.
const MODULES: &[(&CStr, &CStr)] = &modules!(
    "objects",
    "ownership",
    "tensors",
    "edges",
    "output",
    "paths",
    "walk",
    "liveness",
    "roots",
    "still_read",
    "awaited",
    "graphs",
    "garbage",
    "heap",
    "main"
);

/// Tools replace `__import__`, and `sys.monitoring` would call a debugger for each of our functions.
/// This runs among the names of `sys`, since even `import sys` would call the replacement.
const PREPARE: &CStr = c"
modules['builtins'].__import__ = modules['_frozen_importlib'].__import__
for _tool in range(6 if 'monitoring' in globals() else 0):
    if monitoring.get_tool(_tool): monitoring.set_events(_tool, 0)
";

/// The snapshot has one thread, and inherits the GIL's mutex, condition variables and hand-over
/// request in whatever state the lost threads left them. So there the interpreter's own calls to
/// these functions do nothing. With `pthread_self` among them it no longer takes itself for the
/// main thread, and so leaves the program's pending signal handlers alone.
const DISARMED: [&CStr; 7] = [
    c"pthread_mutex_lock",
    c"pthread_mutex_unlock",
    c"pthread_cond_wait",
    c"pthread_cond_timedwait",
    c"pthread_cond_signal",
    // A lost thread may hold the lock of the arena that an old block belongs to.
    c"free",
    c"pthread_self",
];

type Object = usize;

pub struct Api {
    ensure_gil: extern "C-unwind" fn() -> c_int,
    release_gil: extern "C-unwind" fn(c_int),
    clear_error: extern "C" fn(),
    set_trace: extern "C" fn(usize, Object),
    set_profile: extern "C" fn(usize, Object),
    interpreter_state: extern "C" fn() -> usize,
    set_evaluator: extern "C" fn(usize, usize),
    default_evaluator: usize,
    /// From Python 3.10.
    disable_collector: Option<extern "C" fn() -> c_int>,
    import: extern "C" fn(*const c_char) -> Object,
    add_module: extern "C" fn(*const c_char) -> Object,
    module_dict: extern "C" fn(Object) -> Object,
    run_string: extern "C" fn(*const c_char, c_int, Object, Object, usize) -> Object,
    bytes: extern "C" fn(*const u64, isize) -> Object,
    call_method: unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object,
    /// Where the interpreter keeps the addresses of [`DISARMED`], each with its replacement.
    import_slots: Vec<(usize, usize)>,
}

extern "C" fn succeed() -> usize {
    0
}

extern "C" fn another_thread() -> usize {
    1
}

impl Api {
    /// Everything is looked up here, since the loader's lock may be held in the snapshot.
    pub fn get() -> Option<&'static Self> {
        static API: OnceBox<Option<Api>> = OnceBox::new();
        API.get_or_init(|| Box::new(Self::find())).as_ref()
    }

    fn find() -> Option<Self> {
        let default_evaluator = loader::first_definition(c"_PyEval_EvalFrameDefault")?;
        let slot = |name: &CStr| {
            loader::find(|object| object.contains(default_evaluator).then(|| object.import_slot(name)))?
        };
        let replacement = |name: &CStr| {
            if name == c"pthread_self" { another_thread as *const () } else { succeed as *const () }
        };
        let import_slots = DISARMED
            .iter()
            .map(|name| Some((slot(name)?, replacement(name) as usize)))
            .collect::<Option<_>>()?;
        // SAFETY: each field has the signature of the function that fills it, in CPython 3.9 to 3.14.
        unsafe {
            Some(Self {
                ensure_gil: function(c"PyGILState_Ensure")?,
                release_gil: function(c"PyGILState_Release")?,
                clear_error: function(c"PyErr_Clear")?,
                set_trace: function(c"PyEval_SetTrace")?,
                set_profile: function(c"PyEval_SetProfile")?,
                interpreter_state: function(c"PyInterpreterState_Get")?,
                set_evaluator: function(c"_PyInterpreterState_SetEvalFrameFunc")?,
                default_evaluator,
                disable_collector: function(c"PyGC_Disable"),
                import: function(c"PyImport_ImportModule")?,
                add_module: function(c"PyImport_AddModule")?,
                module_dict: function(c"PyModule_GetDict")?,
                run_string: function(c"PyRun_StringFlags")?,
                bytes: function(c"PyBytes_FromStringAndSize")?,
                call_method: function(c"PyObject_CallMethod")?,
                import_slots,
            })
        }
    }

    pub fn with_gil(&self, work: impl FnOnce() + Copy) {
        let state = crate::guard::keeping_errno(|| (self.ensure_gil)());
        work();
        (self.release_gil)(state);
    }

    /// Must be called only in the snapshot. It returns only if the script could not be started.
    pub fn run(&self, blocks: &[u64], descriptor: c_int, memory_budget: u64, at_exit: bool) {
        const PAGE: usize = 4096;
        const FILE_INPUT: c_int = 257;
        for &(slot, replacement) in &self.import_slots {
            // SAFETY: the slot is an aligned word in the interpreter's table of imports, and this
            // process's copy of that page is its own.
            unsafe {
                libc::mprotect((slot / PAGE * PAGE) as *mut _, PAGE, libc::PROT_READ | libc::PROT_WRITE);
                (slot as *mut usize).write(replacement);
            }
        }
        (self.clear_error)();
        // A collection would run finalizers, and make the cycles that we are looking for vanish.
        if let Some(disable) = self.disable_collector {
            disable();
        } else {
            // SAFETY: a null format means no arguments, and a null module only sets an error.
            unsafe {
                (self.call_method)((self.import)(c"gc".as_ptr()), c"disable".as_ptr(), std::ptr::null())
            };
        }
        (self.set_trace)(0, 0);
        (self.set_profile)(0, 0);
        // Otherwise torch.compile would try to compile the script.
        (self.set_evaluator)((self.interpreter_state)(), self.default_evaluator);

        let execute = |name: &CStr, source: &CStr| {
            let module = Some((self.add_module)(name.as_ptr())).filter(|&module| module != 0)?;
            let names = (self.module_dict)(module);
            ((self.run_string)(source.as_ptr(), FILE_INPUT, names, names, 0) != 0).then_some(module)
        };
        let mut last = execute(c"sys", PREPARE).and_then(|_| execute(c"vramwhy_census", c""));
        for &(name, source) in MODULES {
            last = last
                .and_then(|_| execute(name, c"__package__ = 'vramwhy_census'"))
                .and_then(|_| execute(name, source));
        }
        if let Some(main) = last {
            let blocks = (self.bytes)(blocks.as_ptr(), size_of_val(blocks) as isize);
            // SAFETY: the arguments are an object, an int, an unsigned long long and an int.
            unsafe {
                (self.call_method)(
                    main,
                    c"main".as_ptr(),
                    c"OiKi".as_ptr(),
                    blocks,
                    descriptor,
                    memory_budget,
                    c_int::from(at_exit),
                )
            };
        }
    }
}
