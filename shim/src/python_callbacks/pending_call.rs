//! Has Python call us back on its main thread, between two instructions. A pending call is the one
//! way to get the GIL without taking it.
//!
//! Launchers set ranks late, so each visit reads them again. Here no Python thread can be in
//! `setenv`, which may free the table that `getenv` is reading.

use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use vramwhy_format::fact;

use super::api::{Api, Object};
use super::atexit;
use crate::stacks::python::{interpreter, is_shutting_down};
use crate::{guard, recorder};

/// After this many visits, only one request in so many leads to another.
const EAGER_CALLS: u32 = 256;

static IS_PENDING: AtomicBool = AtomicBool::new(false);
static REQUESTS: AtomicU32 = AtomicU32::new(0);

pub fn request() {
    let Some(python) = interpreter().filter(|_| !IS_PENDING.load(Relaxed)) else { return };
    let count = REQUESTS.fetch_add(1, Relaxed);
    let is_due = count < EAGER_CALLS || count.is_multiple_of(EAGER_CALLS);
    if is_due
        && (python.is_initialized)() != 0
        && !is_shutting_down()
        && let Some(api) = Api::get()
        && !IS_PENDING.swap(true, Relaxed)
        && (api.add_pending_call)(pending_call, 0) != 0
    {
        IS_PENDING.store(false, Relaxed);
    }
}

extern "C-unwind" fn pending_call(_: usize) -> c_int {
    IS_PENDING.store(false, Relaxed);
    let Some(api) = Api::get() else { return 0 };
    read_rank(api);
    atexit::register(api)
}

pub(super) fn read_rank(api: &Api) {
    let index = spawn_index(api).map(|index| index.to_string());
    (api.clear_error)();
    guard::protect(|| {
        recorder::if_recording(|recorder| {
            recorder.reread_settings();
            index.iter().for_each(|index| recorder.fact(fact::SPAWN_INDEX, index.as_bytes()));
        })
    });
}

/// `torch.multiprocessing.spawn` gives a rank only as the second argument of its process's target.
fn spawn_index(api: &Api) -> Option<u32> {
    let present = |object: Object| Some(object).filter(|&object| object != 0);
    let modules = present((api.system_value)(c"modules".as_ptr()))?;
    // Looking in dictionaries runs none of the program's code.
    let member = |object: Object, name: &CStr| {
        api.with((api.attribute)(object, c"__dict__".as_ptr()), |members| {
            present((api.dict_item)(members, name.as_ptr()))
        })
    };
    let wrapper =
        member(present((api.dict_item)(modules, c"torch.multiprocessing.spawn".as_ptr()))?, c"_wrap")?;
    let process =
        member(present((api.dict_item)(modules, c"multiprocessing.process".as_ptr()))?, c"_current_process")?;
    member(process, c"_target").filter(|&target| target == wrapper)?;
    (api.integer)(present((api.tuple_item)(member(process, c"_args")?, 1))?).try_into().ok()
}

pub fn reset_after_fork() {
    IS_PENDING.store(false, Relaxed);
    REQUESTS.store(0, Relaxed);
    atexit::reset_after_fork();
}
