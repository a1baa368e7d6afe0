//! The census process: a copy of the job that the job cannot notice, and never waits for.
//!
//! It is made by raw `clone` calls, so no fork handler runs. Its parent is an intermediate process that
//! exits at once, with no signal. So it is no child of the job's, and is in a session of its own, which a
//! kill of the job's process group does not reach.

use std::ffi::c_int;
use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::budget::Budget;
use super::watchdog::Watchdog;
use super::{isolate, seccomp};

/// It takes a few milliseconds, unless the machine is overloaded.
const LONGEST_START_MS: c_int = 250;

#[derive(PartialEq, Eq)]
pub enum Outcome {
    Started,
    /// Most likely another thread held `malloc`'s lock at that instant.
    DiedAtOnce,
}

/// Starts a census process that runs `work`, with the new file `path` as [`isolate::OUTPUT`]. It returns
/// when `work` calls [`report_started`], by which time the census process has let go of the GPU.
///
/// # Safety
/// `work` must be sound in a copy of this process that has lost its other threads, its descriptors and the
/// contents of its shared mappings.
pub unsafe fn start(path: &Path, budget: Budget, work: impl Fn()) -> io::Result<Outcome> {
    let mut watchdog = Some(Watchdog::new(budget, path)?);
    let (mut reader, writer) = io::pipe()?;
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    // The lock lasts as long as the census process does, and tells a reader to wait.
    let _ = file.try_lock();
    let mut in_child = || {
        // The recorder's lock may be held, and its file is the job's.
        crate::guard::disable();
        // SAFETY: this is the census process.
        unsafe {
            isolate::close_descriptors(file.as_raw_fd(), writer.as_raw_fd());
            isolate::become_expendable();
            if let Some(watchdog) = watchdog.take() {
                watchdog.start();
            }
            seccomp::install_filter();
            isolate::drop_shared_mappings();
        }
        work();
    };
    // SAFETY: the caller's promise.
    unsafe { detach(&mut in_child) }?;
    drop((file, writer));
    let mut request = libc::pollfd { fd: reader.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: there is one valid request.
    let is_readable = unsafe { libc::poll(&mut request, 1, LONGEST_START_MS) } == 1;
    let has_died = is_readable && matches!(reader.read(&mut [0]), Ok(0));
    Ok(if has_died { Outcome::DiedAtOnce } else { Outcome::Started })
}

/// Lets the job go on.
///
/// # Safety
/// Must be called only in the census process, where SIGPIPE is blocked.
pub unsafe fn report_started() {
    // SAFETY: the byte is readable, and the descriptor is the census process's own.
    unsafe {
        libc::write(isolate::STARTED, c"".as_ptr().cast(), 1);
        libc::close(isolate::STARTED);
    }
}

struct ForkRequest<'a> {
    work: &'a mut dyn FnMut(),
    /// The intermediate process's `errno`, if it could not fork.
    error: c_int,
}

/// Runs `work` in an orphaned copy of this process, with every signal blocked.
///
/// # Safety
/// `work` must be sound in a copy that has lost the other threads.
unsafe fn detach(work: &mut dyn FnMut()) -> io::Result<()> {
    let mut request = ForkRequest { work, error: 0 };
    // SAFETY: the sets are initialised before use, and no signal handler can run in the intermediate process.
    let error = unsafe {
        let mut all = std::mem::zeroed();
        let mut original = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut original);
        // A subreaper would adopt the orphan.
        let mut is_subreaper: c_int = 0;
        libc::prctl(libc::PR_GET_CHILD_SUBREAPER, &mut is_subreaper);
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 0usize);
        let child = run_intermediate(&mut request);
        if child > 0 {
            libc::waitpid(child as libc::pid_t, std::ptr::null_mut(), libc::__WCLONE);
        }
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, is_subreaper as usize);
        libc::pthread_sigmask(libc::SIG_SETMASK, &original, std::ptr::null_mut());
        if child < 0 { -child as c_int } else { request.error }
    };
    if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) }
}

/// Returns the pid of the intermediate process once it has exited, or a negated error number.
///
/// As with `vfork` it borrows our memory, so the page tables are copied only once. It stays on this
/// thread's stack, whose bounds Python 3.14 checks. glibc's `clone` will not do: it needs another
/// stack, and before 2.25 it overwrites the caller's thread id.
///
/// # Safety
/// Every signal must be blocked.
unsafe fn run_intermediate(request: &mut ForkRequest<'_>) -> isize {
    // Valgrind aborts on any other mixture of sharing than vfork's own.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_UNTRACED;
    let result: isize;
    // SAFETY: this thread is suspended while the child runs. The child writes only below the stack
    // pointer, and never comes back to this frame.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r12",
            "call {intermediate}",
            "2:",
            intermediate = sym intermediate,
            inlateout("rax") libc::SYS_clone as isize => result,
            in("rdi") flags as usize,
            in("rsi") 0usize,
            in("r12") request,
            lateout("rcx") _,
            lateout("r11") _,
        );
    }
    result
}

/// # Safety
/// Must be called only in the child of [`run_intermediate`].
unsafe extern "C" fn intermediate(request: &mut ForkRequest<'_>) -> ! {
    // SAFETY: these are plain system calls. With these flags clone acts as fork does.
    unsafe {
        libc::setsid();
        match libc::syscall(libc::SYS_clone, libc::CLONE_UNTRACED as usize, 0usize, 0usize, 0usize, 0usize) {
            0 => drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(&mut request.work))),
            -1 => request.error = *libc::__errno_location(),
            _ => {}
        }
        loop {
            libc::syscall(libc::SYS_exit_group, 0);
        }
    }
}
