//! One report value, and the forms that it is shown in.

mod build;
pub mod check;
pub mod diff;
pub mod export;
pub mod html;
mod job;
pub mod json;
mod notes;
mod rows;
pub mod text;
pub mod top;
mod value;

pub use build::{At, Options, build};
