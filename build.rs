//! Builds `libvramwhy.so`, which the binary carries inside itself.
//!
//! Cargo cannot yet depend on another package's artifact, so this runs it a second time.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}

fn main() {
    for input in ["shim", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let target = env::var("TARGET").expect("cargo sets TARGET");

    run(Command::new(env::var_os("CARGO").expect("cargo sets CARGO"))
        .args([
            "build",
            "--package",
            "vramwhy-shim",
            "--profile",
            "shim",
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(out.join("shim"))
        // Lints and instrumentation that were meant for the analyzer must not reach the shim.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_BUILD_BUILD_DIR"));

    run(Command::new(env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into()))
        .args(["-shared", "-o"])
        .arg(out.join("libvramwhy.so"))
        .arg(out.join("shim").join(&target).join("shim/libvramwhy_shim.a"))
        // One export is enough to pull in the archive's single optimised object.
        .args(["-Wl,--undefined=vramwhy_describe_thunk", "-Wl,--version-script=shim/exports.map"])
        // A preloaded libgcc_s would take the place of the newer one that conda ships.
        .arg("-static-libgcc")
        // Binding at load keeps the loader out of hooks that run in signal handlers.
        .args(["-Wl,-z,now", "-Wl,-z,defs", "-Wl,-z,nodelete", "-Wl,-z,noexecstack"])
        .args(["-Wl,--gc-sections", "-Wl,--strip-debug", "-Wl,--as-needed", "-lpthread", "-ldl"]));
}
