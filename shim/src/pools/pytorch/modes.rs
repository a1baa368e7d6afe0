//! Whether the calling thread has gradients, inference mode and autocast on.

use std::cell::Cell;

use once_cell::race::OnceBox;
use vramwhy_format::Modes;

use crate::trampoline::{CallFrame, observe};
use crate::{loader, raw};

observe! {
    "_ZN2at8autocast20set_autocast_enabledEN3c1010DeviceTypeEb" => on_set_autocast,
}

pub const CUDA_DEVICE_TYPE: u8 = 1;

thread_local! {
    static AUTOCAST: Cell<bool> = const { Cell::new(false) };
}

/// `set_autocast_enabled(device type, enabled)`. PyTorch cannot be asked later, since it turns
/// autocast off inside each operation that it has cast for.
fn on_set_autocast(frame: &CallFrame) {
    if frame.registers[0] as u8 == CUDA_DEVICE_TYPE {
        AUTOCAST.set(frame.registers[1] as u8 != 0);
    }
}

/// The first call uses the loader, so the recorder's lock must not be held.
#[inline]
pub fn current() -> Option<Modes> {
    type IsEnabled = extern "C" fn() -> bool;
    static FUNCTIONS: OnceBox<Option<[IsEnabled; 2]>> = OnceBox::new();
    // SAFETY: these are GradMode::is_enabled() and InferenceMode::is_enabled(), which each read one
    // thread-local variable.
    let find = || unsafe {
        Some([
            raw::function(loader::first_definition(c"_ZN3c108GradMode10is_enabledEv")?),
            raw::function(loader::first_definition(c"_ZN3c1013InferenceMode10is_enabledEv")?),
        ])
    };
    let [grad, inference] = FUNCTIONS.get_or_init(|| Box::new(find())).as_ref()?;
    Some(Modes { grad: grad(), inference: inference(), autocast: AUTOCAST.get() })
}
