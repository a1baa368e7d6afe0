//! Keeps GCC's sanitizers from failing a program because of us. Their own variables, and these
//! functions if the program defines them, still take precedence.

use std::ffi::c_char;

/// AddressSanitizer refuses to start behind any preload, lest that one replace `malloc`. We do not.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// ThreadSanitizer sees our copies but not our lock, and would report each as a race.
#[unsafe(no_mangle)]
extern "C" fn __tsan_default_suppressions() -> *const c_char {
    c"called_from_lib:libvramwhy.so".as_ptr()
}
