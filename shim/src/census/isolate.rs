//! Cuts the census process off from all that it shares with the job.

use std::ffi::c_int;

use vramwhy_format::CENSUS_PROCESS_NAME;

use super::procfs;

/// The census process's only descriptors besides the standard streams: the census file, and the pipe on
/// which it says that it has started.
pub const OUTPUT: c_int = 3;
pub const STARTED: c_int = 4;

const GPU_DEVICES: [&str; 2] = ["/dev/nvidia", "/dev/dxg"];

/// Inherited descriptors would keep pipes open, locks held, and the GPU's memory allocated.
///
/// # Safety
/// Must be called only in the census process.
pub unsafe fn close_descriptors(output: c_int, started: c_int) {
    // SAFETY: these are plain system calls with valid arguments, in a process that has one thread.
    unsafe {
        // Either may have the other's number now.
        let started = if started == OUTPUT { libc::fcntl(started, libc::F_DUPFD, STARTED) } else { started };
        libc::dup2(output, OUTPUT);
        libc::dup2(started, STARTED);
        if libc::syscall(libc::SYS_close_range, STARTED + 1, u32::MAX, 0) != 0 {
            for descriptor in STARTED + 1..libc::getdtablesize().min(1 << 20) {
                libc::close(descriptor);
            }
        }
        for stream in 0..OUTPUT {
            libc::close(stream);
            libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
        }
    }
}

/// Makes the census process the first choice of the host's out-of-memory killer, and lets it die of a
/// fault or a request with no core file and none of the job's handlers.
///
/// # Safety
/// Must be called only in the census process.
pub unsafe fn become_expendable() {
    // SAFETY: these are plain system calls with valid arguments, and a zeroed set is empty.
    unsafe {
        let score = libc::open(c"/proc/self/oom_score_adj".as_ptr(), libc::O_WRONLY);
        libc::write(score, c"1000".as_ptr().cast(), 4);
        libc::close(score);
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::prctl(libc::PR_SET_NAME, CENSUS_PROCESS_NAME.as_ptr());

        let mut fatal = std::mem::zeroed();
        for signal in [libc::SIGTERM, libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGILL, libc::SIGFPE]
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::sigaddset(&mut fatal, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &fatal, std::ptr::null_mut());
    }
}

/// A mapping keeps its file open, and the driver frees a process's GPU memory only when the last
/// one has gone. A write to a shared mapping would reach the job. Both sorts become pages of zeros.
///
/// # Safety
/// Must be called only in the census process.
pub unsafe fn drop_shared_mappings() {
    for mapping in procfs::mappings().unwrap_or_default() {
        let is_gpu = GPU_DEVICES.iter().any(|device| mapping.path.starts_with(device));
        let is_device = mapping.path.starts_with("/dev/") && !mapping.path.starts_with("/dev/shm/");
        if is_gpu || (mapping.is_shared && (mapping.is_writable || is_device)) {
            let start = mapping.range.start;
            let length = mapping.range.end - start;
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: no code and no object of Python's or of ours lives in such a mapping.
            unsafe { libc::mmap(start as *mut _, length as usize, libc::PROT_READ, flags, -1, 0) };
        }
    }
}
