//! As process 1 of a container we adopt each census process, which would stay a zombie until the job ends.

use std::fs;

use vramwhy_format::CENSUS_PROCESS_NAME;

use crate::sys;

/// Other children are left to the code that waits for them.
pub fn reap_censuses() {
    if std::process::id() != 1 {
        return;
    }
    let children = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    for pid in children.split_whitespace().filter_map(|word| word.parse::<u32>().ok()) {
        let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        if name.trim_ascii_end() == CENSUS_PROCESS_NAME.to_bytes() {
            sys::try_wait(pid);
        }
    }
}
