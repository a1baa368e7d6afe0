//! The rules, on synthetic events.
