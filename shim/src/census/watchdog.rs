//! Ends the census process at its limits, and writes why. Nobody waits for it or can safely kill it, so it
//! must end by itself, even from inside one long call into Python.

use std::ffi::{CStr, CString, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use vramwhy_format::CENSUS_TIME_LIMIT;

use super::budget::Budget;
use super::isolate::OUTPUT;
use super::procfs;
use crate::writer::free_space;

const CPU_LIMIT_MS: u64 = 10_000;
const PERIOD_US: i64 = 20_000;
const PAGE: u64 = 4096;
/// The census file takes at most one part in this many of the disk's free space.
const PARTS_OF_DISK: u64 = 256;

/// The census file's last line.
macro_rules! ending {
    ($problem:literal) => {
        concat!("{\"end\":{\"problem\":\"", $problem, "\"}}\n")
    };
}

pub struct Watchdog {
    budget: Budget,
    /// The job removes this file when later censuses have made it useless.
    output: CString,
    folder: CString,
    largest_output: u64,
    job: CString,
    job_faults_at_start: Option<u64>,
    deadline_ms: u64,
    /// The CPU time before which the slow measure of memory is not taken again.
    next_measure_ms: AtomicU64,
}

static WATCHDOG: OnceLock<Watchdog> = OnceLock::new();

impl Watchdog {
    /// Made in the job, since the census process may find `malloc` locked.
    pub fn new(budget: Budget, output: &Path) -> io::Result<Self> {
        let folder = output.parent().unwrap_or(output);
        let job = CString::new(format!("/proc/{}/stat", std::process::id()))?;
        Ok(Self {
            budget,
            output: CString::new(output.as_os_str().as_bytes())?,
            folder: CString::new(folder.as_os_str().as_bytes())?,
            largest_output: free_space(folder).map_or(u64::MAX, |free| free / PARTS_OF_DISK),
            job_faults_at_start: page_faults(&job),
            job,
            deadline_ms: milliseconds(libc::CLOCK_MONOTONIC) + CENSUS_TIME_LIMIT.as_millis() as u64,
            next_measure_ms: AtomicU64::new(0),
        })
    }

    /// # Safety
    /// Must be called only in the census process.
    pub unsafe fn start(self) {
        let _ = WATCHDOG.set(self);
        let period = libc::timeval { tv_sec: 0, tv_usec: PERIOD_US };
        let timer = libc::itimerval { it_value: period, it_interval: period };
        let handlers = [(libc::SIGALRM, on_timer as *const ()), (libc::SIGSYS, on_futex as *const ())];
        // SAFETY: zeroed actions and sets are valid, and both handlers are safe in any state.
        unsafe {
            let mut signals = std::mem::zeroed();
            for (signal, handler) in handlers {
                let mut action: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = handler as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &action, std::ptr::null_mut());
                libc::sigaddset(&mut signals, signal);
            }
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, std::ptr::null_mut());
            libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0usize);
        }
    }

    fn check(&self) {
        // SAFETY: the path is a C string.
        let exists = |path: &CStr| unsafe { libc::access(path.as_ptr(), libc::F_OK) } == 0;
        // A script may move the whole folder as soon as the job has exited.
        if !exists(&self.output) && exists(&self.folder) {
            end(ending!("its file was removed"));
        }
        // SAFETY: the call only reads the descriptor's position.
        if unsafe { libc::lseek(OUTPUT, 0, libc::SEEK_CUR) } as u64 > self.largest_output {
            end(ending!("it reached its share of the disk"));
        }
        let cpu_ms = milliseconds(libc::CLOCK_PROCESS_CPUTIME_ID);
        if cpu_ms > CPU_LIMIT_MS || milliseconds(libc::CLOCK_MONOTONIC) > self.deadline_ms {
            end(ending!("it reached its limit of time"));
        }
        if self.budget.headroom.bytes() < self.budget.least_headroom {
            end(ending!("host memory was running short"));
        }
        if self.copied_at_most() > self.budget.bytes && cpu_ms >= self.next_measure_ms.load(Relaxed) {
            // Reading this walks all the page tables, so it gets a fifth of the time at most.
            let private = procfs::bytes(c"/proc/self/smaps_rollup", "Private_Dirty:");
            if private.is_none_or(|private| private > self.budget.bytes) {
                end(ending!("it reached its limit of host memory"));
            }
            let taken_ms = milliseconds(libc::CLOCK_PROCESS_CPUTIME_ID) - cpu_ms;
            self.next_measure_ms.store(cpu_ms + 5 * taken_ms, Relaxed);
        }
    }

    /// Each copy takes a page fault, here or in the job. Our private pages alone would not do as the
    /// measure: all become private when the job frees them or exits, though none was copied.
    fn copied_at_most(&self) -> u64 {
        let (Some(own), Some(at_start)) = (page_faults(c"/proc/self/stat"), self.job_faults_at_start) else {
            return 0;
        };
        (own + page_faults(&self.job).unwrap_or(0).saturating_sub(at_start)) * PAGE
    }
}

/// The minor faults in a process's `stat` file, or 0 once it has exited.
fn page_faults(stat: &CStr) -> Option<u64> {
    procfs::with_text(stat, |text| {
        let mut fields = text.rsplit_once(')')?.1.split_whitespace();
        if fields.next()? == "Z" { Some(0) } else { fields.nth(6)?.parse().ok() }
    })
}

fn milliseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the answer.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}

fn end(line: &str) {
    // SAFETY: the line is as long as it is said to be, and both calls are safe in a signal handler.
    unsafe {
        libc::write(OUTPUT, line.as_ptr().cast(), line.len());
        libc::syscall(libc::SYS_exit_group, 1);
    }
}

extern "C" fn on_timer(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    crate::guard::preserving_errno(|| WATCHDOG.get().map(Watchdog::check));
}

/// The filter of system calls sends each `futex` here. With one thread there is nobody to wake, and
/// a wait would never end.
///
/// # Safety
/// Must be called only by the kernel, as a handler that was installed with `SA_SIGINFO`.
unsafe extern "C" fn on_futex(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes such a handler a valid context.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    let operation = registers[libc::REG_RSI as usize] as c_int & libc::FUTEX_CMD_MASK;
    if ![libc::FUTEX_WAKE, libc::FUTEX_WAKE_OP, libc::FUTEX_WAKE_BITSET].contains(&operation) {
        end(ending!("another thread held a lock that it needed"));
    }
    registers[libc::REG_RAX as usize] = 0;
}
