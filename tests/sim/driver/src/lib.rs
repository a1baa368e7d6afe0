//! A stand-in for libcuda.so.1 that keeps the books of GPU memory and runs no kernels.
//!
//! `api` holds the C entry points, and `books` the state that they change.

mod api;
mod books;
