//! A stand-in for libcudart, which reaches the driver the way NVIDIA's does.
//!
//! One archive is linked into each of the runtimes, so every one has its own state. The build supplies
//! the version, in the symbol `SIMGPU_RUNTIME_VERSION`.

/// Exports functions. Each item is `[NAME, ...] (ARGUMENTS) { BODY }`. The body gives a `Result`, whose
/// error becomes the thread's last error, and can read `PER_THREAD`.
macro_rules! entry_points {
    ($([$($name:ident),+] $arguments:tt $body:block)*) => {
        $($(
            #[unsafe(no_mangle)]
            extern "C" fn $name $arguments -> i32 {
                #[allow(dead_code)]
                const PER_THREAD: bool = is_per_thread(stringify!($name));
                #[allow(clippy::redundant_closure_call)]
                let result = (|| -> Result { $body })();
                crate::errors::remember(stringify!($name), result)
            }
        )+)*
    };
}

mod devices;
mod driver;
mod errors;
mod graphs;
mod kernels;
mod loader;
mod memory;
mod properties;

mod prelude {
    pub use simgpu_common::abi::*;
    pub use simgpu_common::status::*;

    pub use crate::devices::with_context;
    pub use crate::loader::initialized;
}

// SAFETY: the build defines it as a constant `int`.
unsafe extern "C" {
    safe static SIMGPU_RUNTIME_VERSION: i32;
}

fn major_version() -> i32 {
    SIMGPU_RUNTIME_VERSION / 1000
}
