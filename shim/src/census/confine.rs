//! Keeps the snapshot from touching anything outside itself.
//!
//! The script avoids the program's code, but an audit hook, a patched builtin or a finalizer can
//! still run. Under this filter, whatever such code tries on a file, socket or process fails.

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// These change nothing but the calling process. No descriptor that it has is the program's.
const ALLOWED: [libc::c_long; 27] = [
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_close,
    libc::SYS_lseek,
    libc::SYS_fcntl,
    libc::SYS_getdents64,
    libc::SYS_stat,
    libc::SYS_lstat,
    libc::SYS_fstat,
    libc::SYS_newfstatat,
    libc::SYS_getcwd,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_brk,
    libc::SYS_futex,
    libc::SYS_clock_gettime,
    libc::SYS_getrusage,
    libc::SYS_getrandom,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_yield,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// Offsets in `seccomp_data`.
const CALL_NUMBER: u32 = 0;
const SECOND_ARGUMENT: u32 = 24;
const THIRD_ARGUMENT: u32 = 32;
const WRITING: libc::c_int = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;

/// Where the kernel has no seccomp, the snapshot goes on without it.
pub fn confine() {
    let step = |code: u32, k: u32, jt: usize, jf: usize| sock_filter {
        code: code as u16,
        jt: jt as u8,
        jf: jf as u8,
        k,
    };
    const COUNT: usize = ALLOWED.len();
    // A jump counts the steps that it skips. The last two steps are "refuse" and "allow".
    let mut program: [sock_filter; COUNT + 9] = std::array::from_fn(|index| match index.checked_sub(1) {
        None => step(BPF_LD | BPF_W | BPF_ABS, CALL_NUMBER, 0, 0),
        Some(call @ ..COUNT) => step(BPF_JMP | BPF_JEQ | BPF_K, ALLOWED[call] as u32, COUNT - call + 6, 0),
        Some(rest) => [
            step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_openat as u32, 0, 2),
            step(BPF_LD | BPF_W | BPF_ABS, THIRD_ARGUMENT, 0, 0),
            step(BPF_JMP | BPF_JA, 2, 0, 0),
            // Before 2.26, glibc opens files with this older call.
            step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_open as u32, 0, 2),
            step(BPF_LD | BPF_W | BPF_ABS, SECOND_ARGUMENT, 0, 0),
            step(BPF_JMP | BPF_JSET | BPF_K, WRITING as u32, 0, 1),
            step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0, 0),
            step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0),
        ][rest - COUNT],
    });
    let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which is as long as it is said to be.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &filter);
    }
}
