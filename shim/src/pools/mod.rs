//! The frameworks' allocators. A pool takes segments from the driver, and hands out blocks of them.
//!
//! Each framework has a module here. It implements [`pool::Pool`], gets itself called with
//! [`crate::trampoline::observe`] or by means of its own, and passes what it sees to [`pool`].

mod pool;
mod pytorch;

pub use pool::expect_segment;
