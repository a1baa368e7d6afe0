//! `libvramwhy.so`: records a process's GPU memory, and never harms or judges.
//!
//! A call comes in through [`interpose`], and [`hooks`] reads what it did. The [`recorder`] adds
//! [`stacks`], updates the [`ledger`], and has the [`writer`] put it in a mapped file before the
//! call returns. The library starts no thread, installs no signal handler and has no destructor.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
compile_error!("vramwhy supports x86-64 Linux with glibc only");

mod census;
mod cuda;
mod guard;
mod hash;
mod heap_reserve;
mod hooks;
mod interpose;
mod ledger;
mod loader;
mod measure;
mod pools;
mod python_callbacks;
mod raw;
mod recorder;
mod settings;
mod stacks;
mod stderr;
mod wipe_on_fork;
mod writer;

/// Runs when the library is loaded. Other libraries' constructors may have called hooks already,
/// so nothing depends on it having run.
extern "C" fn on_load() {
    std::panic::set_hook(Box::new(recorder::note_panic));
    guard::protect(|| {
        stderr::note_original();
        recorder::note_load();
        loader::prepare();
        settings::anchor_folder();
        interpose::prepare();
        interpose::exit::watch();
        // SAFETY: the handlers are plain functions that live as long as the process.
        unsafe {
            libc::pthread_atfork(Some(loader::before_fork), Some(loader::after_fork), Some(in_forked_child))
        };
    });
}

/// The threads that held our locks do not exist in the child, and the parent's file is not its own.
extern "C" fn in_forked_child() {
    loader::reset_after_fork();
    recorder::reset_after_fork();
    hooks::reset_after_fork();
}

#[used]
#[cfg_attr(not(test), unsafe(link_section = ".init_array"))]
static ON_LOAD: extern "C" fn() = on_load;
