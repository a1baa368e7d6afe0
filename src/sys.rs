//! The few system calls that the standard library lacks. All of the analyzer's `unsafe` is here.

use std::ffi::{CStr, CString, OsStr, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// We want an error from a write that fails, and not these. A job wants what our parent chose.
const WRITE_SIGNALS: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
static INHERITED: [AtomicUsize; 2] = [const { AtomicUsize::new(libc::SIG_DFL) }; 2];

/// By `main`, Rust has overwritten what SIGPIPE was.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn ignore_write_signals() {
        for (signal, inherited) in WRITE_SIGNALS.into_iter().zip(&INHERITED) {
            inherited.store(set_disposition(signal, libc::SIG_IGN), Relaxed);
        }
    }
    ignore_write_signals
};

pub fn user_id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() }
}

fn filesystem(folder: &Path) -> Option<libc::statvfs> {
    let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
    let mut about = MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the path is a C string, and the answer is read only if it was written.
    unsafe { (libc::statvfs(path.as_ptr(), about.as_mut_ptr()) == 0).then(|| about.assume_init()) }
}

pub fn forbids_execution(folder: &Path) -> bool {
    filesystem(folder).is_some_and(|about| about.f_flag & libc::ST_NOEXEC != 0)
}

/// In bytes. `None` where the filesystem has no size, as ramfs has none.
pub fn free_space(folder: &Path) -> Option<u64> {
    let about = filesystem(folder).filter(|about| about.f_blocks > 0)?;
    Some(about.f_bavail.saturating_mul(about.f_frsize))
}

pub fn glibc_version() -> String {
    // SAFETY: the call returns a static C string.
    unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy().into_owned()
}

/// Loads NVIDIA's driver by the name that CUDA programs use. Returns its file, or the loader's complaint.
pub fn load_cuda_driver() -> Result<PathBuf, String> {
    const NAME: &CStr = c"libcuda.so.1";
    let mut folder = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the name is a C string, a failure leaves a message, and any origin fits in PATH_MAX.
    unsafe {
        let handle = libc::dlopen(NAME.as_ptr(), libc::RTLD_LAZY);
        if handle.is_null() || libc::dlinfo(handle, libc::RTLD_DI_ORIGIN, folder.as_mut_ptr().cast()) != 0 {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
    }
    let path = |text: &CStr| PathBuf::from(OsStr::from_bytes(text.to_bytes()));
    Ok(path(CStr::from_bytes_until_nul(&folder).unwrap_or_default()).join(path(NAME)))
}

/// Such as 12040. Like all of cudarc, it panics if the driver or the function is missing.
pub fn cuda_driver_version() -> Result<u32, cudarc::driver::DriverError> {
    let mut version = 0;
    // SAFETY: the call writes one integer.
    unsafe { cudarc::driver::sys::cuDriverGetVersion(&mut version) }.result().map(|()| version as u32)
}

/// Unlike cudarc's safe form, this makes no context, which would take memory on that GPU.
pub fn cuda_total_bytes(ordinal: c_int) -> Result<u64, cudarc::driver::DriverError> {
    use cudarc::driver::result::device;
    let handle = device::get(ordinal)?;
    // SAFETY: the handle is the driver's own.
    unsafe { device::total_mem(handle) }.map(|bytes| bytes as u64)
}

/// `leader` must be a child of ours that leads a process group, and has not been waited for.
pub fn kill_group(leader: u32) {
    // SAFETY: the call has no preconditions.
    unsafe { libc::killpg(leader as libc::pid_t, libc::SIGKILL) };
}

#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

pub struct Signal {
    pub number: c_int,
    /// True for what a terminal sends.
    pub from_kernel: bool,
}

impl SignalSet {
    pub fn of(signals: &[c_int]) -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: sigemptyset initialises the set before the others use it.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for &signal in signals {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            Self(set.assume_init())
        }
    }

    fn apply(&self, how: c_int) -> Self {
        let mut previous = Self::of(&[]);
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut previous.0) };
        previous
    }

    /// Blocks these signals as well, and returns the mask that was in force.
    pub fn block(&self) -> Self {
        self.apply(libc::SIG_BLOCK)
    }

    pub fn make_the_mask(&self) {
        self.apply(libc::SIG_SETMASK);
    }

    /// Has `command` start with exactly these signals blocked, and those in `ignored` ignored.
    pub fn give_to(self, command: &mut Command, ignored: Vec<c_int>) {
        let prepare = move || {
            for (signal, inherited) in WRITE_SIGNALS.into_iter().zip(&INHERITED) {
                set_disposition(signal, inherited.load(Relaxed));
            }
            for &signal in &ignored {
                set_disposition(signal, libc::SIG_IGN);
            }
            self.make_the_mask();
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe { command.pre_exec(prepare) };
    }

    /// Waits for one of these signals, which must be blocked. `None` if the wait was interrupted.
    pub fn wait(&self) -> Option<Signal> {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: the set is initialised, and a zeroed siginfo_t is a valid one.
        let (number, code) =
            unsafe { (libc::sigwaitinfo(&self.0, info.as_mut_ptr()), info.assume_init().si_code) };
        (number > 0).then_some(Signal { number, from_kernel: code == libc::SI_KERNEL })
    }

    /// Takes one of these signals if any is pending, without waiting. They must be blocked.
    pub fn take_pending(&self) {
        let no_time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the set is initialised, and the signal's details are not asked for.
        unsafe { libc::sigtimedwait(&self.0, std::ptr::null_mut(), &no_time) };
    }
}

/// Returns the disposition that was in force.
fn set_disposition(signal: c_int, disposition: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: only SIG_DFL and SIG_IGN are passed here, so no code of ours runs as a handler.
    unsafe { libc::signal(signal, disposition) }
}

/// Gives `signal` its default action, and says whether it was being ignored.
pub fn reset_signal(signal: c_int) -> bool {
    set_disposition(signal, libc::SIG_DFL) == libc::SIG_IGN
}

pub fn shares_our_group(pid: u32) -> bool {
    // SAFETY: the calls have no preconditions.
    unsafe { libc::getpgid(pid as libc::pid_t) == libc::getpgrp() }
}

pub fn send_signal(pid: u32, signal: c_int) {
    // SAFETY: the call has no preconditions.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// Stops this process by `signal`, which must be blocked, and returns once it is continued.
pub fn stop_self(signal: c_int) {
    send_signal(std::process::id(), signal);
    SignalSet::of(&[signal]).apply(libc::SIG_UNBLOCK).make_the_mask();
}

/// Does `work` in a copy of this process, and returns the copy's pid.
pub fn fork(work: impl FnOnce()) -> io::Result<u32> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("the process has other threads"));
    }
    // SAFETY: there is no other thread, so no lock is held that would stay held in the copy.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            let has_panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err();
            std::process::exit(has_panicked.into())
        }
        child => Ok(child as u32),
    }
}

/// The status of a child that [`fork`] made, if it has ended.
pub fn try_wait(child: u32) -> Option<ExitStatus> {
    let mut status = 0;
    // SAFETY: the call writes one integer.
    let has_ended = unsafe { libc::waitpid(child as libc::pid_t, &mut status, libc::WNOHANG) } != 0;
    has_ended.then(|| ExitStatus::from_raw(status))
}

/// Ends this process by `signal`, so that our parent sees what it would have seen without us. It
/// leaves no core file, which could overwrite the program's.
pub fn die_of(signal: c_int) {
    // SAFETY: the request takes one integer.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
    reset_signal(signal);
    // Any other signal that is pending stays blocked, or it might be the one to end us.
    SignalSet::of(&[signal]).apply(libc::SIG_UNBLOCK);
    send_signal(std::process::id(), signal);
}
