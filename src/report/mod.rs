//! One report value, and the forms that it is shown in.

pub mod build;
pub mod fold;
pub mod html;
mod job;
pub mod json;
pub mod notes;
pub mod rows;
pub mod text;
pub mod value;

pub use build::{At, Options, build};
