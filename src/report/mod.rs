//! One report value, and the forms that it is shown in.

mod build;
mod fold;
pub mod html;
mod job;
pub mod json;
pub mod layers;
mod modules;
pub mod notes;
pub mod rows;
pub mod text;
pub mod value;

use build::moments_of;
pub use build::{Options, build, exit_of};
pub use fold::{Severities, alike_findings, group_by};
pub use text::page::{self, Label, Page, WIDTH, printable, relative_file};
pub use value::*;
