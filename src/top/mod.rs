//! The live screen. [`Viewer`] and [`Diagnoser`] read files, and may be slow; [`Screen`] only draws.

mod detail;
mod findings;
mod list;
mod paint;
mod screen;
mod view;

pub use findings::{Diagnoser, Findings};
pub use screen::{Move, Screen};
pub use view::{View, Viewer};
