//! All that is known of other people's libraries: whose code a frame is, what a stack is doing, and
//! what a tensor is for. Only the names of libraries' own files, classes and functions count here.

mod activity;
mod code;
mod containers;
mod libraries;
mod purpose;
mod roles;

pub use activity::{Activity, Phase, Task, is_forward, loops_over_layers};
pub use code::{CodeOwner, is_runtime_function, is_system_binary, owner_of_native, owner_of_python};
pub use containers::Container;
pub use libraries::{
    PYTORCH, connects_lazily, is_helper_library, keeps_own_pool, library_of, pool_owner, site_package,
};
pub use purpose::{PURPOSES, Purpose};
pub use roles::{Category, PathRole, Role, state_tensors_of_optimizer};
