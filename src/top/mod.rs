//! The live screen. `Viewer` and `Diagnoser` read files, and may be slow; `Screen` only draws.

mod detail;
mod findings;
mod list;
mod paint;
mod screen;
mod terminal;
mod view;

pub use terminal::watch;
