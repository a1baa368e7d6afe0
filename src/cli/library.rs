//! `vramwhy lib`

use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

pub fn main() -> anyhow::Result<ExitCode> {
    let path = crate::launch::install_library()?;
    super::print(|out| out.write_all(&[path.as_os_str().as_bytes(), b"\n"].concat()))
}
