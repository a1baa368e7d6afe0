//! A copy of the process that the program cannot notice.
//!
//! It is made by a raw `clone` with no exit signal: no fork handler runs, no SIGCHLD arrives, and
//! the program's own `wait` does not see it.

use std::cell::Cell;
use std::ffi::c_int;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, Ordering::SeqCst};

use crate::guard::uncancellable;

/// The script stops itself well before this. The alarm is for a lock that a lost thread held.
const TIME_LIMIT_SECONDS: i64 = 15;
/// Where the snapshot keeps its file, just after the standard streams.
const DESCRIPTOR: c_int = 3;
const CALLS_BETWEEN_POLLS: u8 = 32;

/// The snapshot that has not been reaped, or 0.
static CHILD: AtomicI32 = AtomicI32::new(0);
static LAST_SUCCEEDED: AtomicBool = AtomicBool::new(false);

/// Starts a snapshot that runs `work` with a descriptor for the new file `path`. An earlier one
/// that is still at work is ended, since it is about an error that the program survived.
pub fn start(path: PathBuf, memory_budget: u64, work: impl FnOnce(c_int)) -> io::Result<()> {
    if let child @ 1.. = CHILD.swap(0, SeqCst) {
        abandon(child);
    }
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    // The lock lasts as long as the snapshot does, and tells a reader to wait.
    let _ = file.try_lock();
    // SAFETY: the sets are initialised before use. With these flags clone acts as fork does, and the
    // child never returns from this block.
    unsafe {
        let (mut all, mut original) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut original);
        let child = libc::syscall(
            libc::SYS_clone,
            libc::CLONE_UNTRACED as libc::c_ulong,
            0usize,
            0usize,
            0usize,
            0usize,
        );
        if child == 0 {
            isolate(&file);
            set_limits(memory_budget);
            super::confine::confine();
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(DESCRIPTOR)));
            libc::syscall(libc::SYS_exit_group, 1);
        }
        let outcome = if child < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
        CHILD.store(child.max(0) as i32, SeqCst);
        libc::pthread_sigmask(libc::SIG_SETMASK, &original, std::ptr::null_mut());
        outcome
    }
}

/// Cuts the new process off from all that it shares with the program.
///
/// # Safety
/// Must be called only in the snapshot, with every signal blocked.
unsafe fn isolate(file: &File) {
    // The recording's mapping is shared, not copied.
    crate::guard::disable();
    // SAFETY: these are plain system calls with valid arguments, in a process that has one thread.
    unsafe {
        // Inherited descriptors would keep pipes open, and the GPU's memory allocated.
        libc::dup2(file.as_raw_fd(), DESCRIPTOR);
        let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
        for stream in 0..DESCRIPTOR {
            libc::dup2(null, stream);
        }
        if libc::syscall(libc::SYS_close_range, DESCRIPTOR + 1, u32::MAX, 0) != 0 {
            for descriptor in DESCRIPTOR + 1..libc::getdtablesize().min(1 << 20) {
                libc::close(descriptor);
            }
        }
        let score = libc::open(c"/proc/self/oom_score_adj".as_ptr(), libc::O_WRONLY);
        libc::write(score, c"1000".as_ptr().cast(), 4);
        libc::close(score);
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::prctl(libc::PR_SET_NAME, c"vramwhy-census".as_ptr());

        let mut fatal = std::mem::zeroed();
        libc::sigemptyset(&mut fatal);
        for signal in [libc::SIGALRM, libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGILL, libc::SIGFPE]
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::sigaddset(&mut fatal, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &fatal, std::ptr::null_mut());
    }
}

static MOST_PAGE_FAULTS: AtomicI64 = AtomicI64::new(0);

/// The script watches its own use of memory, but one call into Python can copy the whole heap.
extern "C" fn end_if_over_budget(_: c_int) {
    // SAFETY: a zeroed rusage is valid, and both calls are safe in a signal handler.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        if usage.ru_minflt > MOST_PAGE_FAULTS.load(SeqCst) {
            libc::syscall(libc::SYS_exit_group, 1);
        }
    }
}

/// # Safety
/// Must be called only in the snapshot, after [`isolate`].
unsafe fn set_limits(memory_budget: u64) {
    const PAGE: u64 = 4096;
    let timer = |which: c_int, microseconds: i64, repeats: bool| {
        let period = |microseconds: i64| libc::timeval {
            tv_sec: microseconds / 1_000_000,
            tv_usec: microseconds % 1_000_000,
        };
        let setting = libc::itimerval {
            it_value: period(microseconds),
            it_interval: period(microseconds * i64::from(repeats)),
        };
        // SAFETY: the setting is valid, and the old one is not asked for.
        unsafe { libc::syscall(libc::SYS_setitimer, which, &setting, 0usize) };
    };
    // If a lost thread held malloc's lock, find out now and not after the whole time limit.
    timer(libc::ITIMER_REAL, 500_000, false);
    std::hint::black_box(Vec::<u8>::with_capacity(1 << 14)).leak();
    timer(libc::ITIMER_REAL, TIME_LIMIT_SECONDS * 1_000_000, false);

    MOST_PAGE_FAULTS.store((memory_budget / PAGE) as i64, SeqCst);
    // SAFETY: the set is initialised before use, and the handler is safe in any state.
    unsafe {
        let mut profiling = std::mem::zeroed();
        libc::sigemptyset(&mut profiling);
        libc::sigaddset(&mut profiling, libc::SIGPROF);
        libc::signal(libc::SIGPROF, end_if_over_budget as *const () as libc::sighandler_t);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &profiling, std::ptr::null_mut());
    }
    timer(libc::ITIMER_PROF, 10_000, true);
}

fn abandon(child: i32) {
    // SAFETY: the pid is that of our own unreaped child.
    unsafe { libc::kill(child, libc::SIGKILL) };
    wait(child, 0);
}

/// Returns whether the child is gone.
fn wait(child: i32, options: c_int) -> bool {
    let mut status = -1;
    loop {
        // SAFETY: `status` is a valid place for the answer.
        match unsafe { libc::waitpid(child, &mut status, options | libc::__WCLONE) } {
            0 => return false,
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            _ => {
                LAST_SUCCEEDED.store(status == 0, SeqCst);
                return true;
            }
        }
    }
}

/// We have no thread and get no signal, so the program's own allocations do the polling.
#[inline]
pub fn reap_if_done() {
    thread_local! {
        static CALLS: Cell<u8> = const { Cell::new(0) };
    }
    if CHILD.load(SeqCst) != 0
        && CALLS.replace((CALLS.get() + 1) % CALLS_BETWEEN_POLLS) == 0
        && let child @ 1.. = CHILD.swap(0, SeqCst)
        && !uncancellable(|| wait(child, libc::WNOHANG))
        && CHILD.compare_exchange(0, child, SeqCst, SeqCst).is_err()
    {
        // Another thread has started a newer one meanwhile.
        uncancellable(|| abandon(child));
    }
}

/// Waits for the latest snapshot, and says whether it ran to its end. Safe inside `_exit`.
pub fn finish() -> bool {
    if let child @ 1.. = CHILD.swap(0, SeqCst) {
        wait(child, 0);
    }
    LAST_SUCCEEDED.load(SeqCst)
}

pub fn forget() {
    CHILD.store(0, SeqCst);
}
