//! Builds `libvramwhy.so`, which the binary carries inside itself.
//!
//! Cargo cannot yet depend on another package's artifact, so this runs it a second time.

use std::env;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Set by `scripts/wheel`: the root of an older glibc to link against, in place of this machine's.
const SYSROOT: &str = "VRAMWHY_BUILD_SYSROOT";

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}

fn main() {
    for input in ["shim", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={input}");
    }
    println!("cargo::rerun-if-env-changed={SYSROOT}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));

    let mut link = Command::new(env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into()));
    link.args(["-shared", "-o"]).arg(out.join("libvramwhy.so")).arg(compile_shim(&out));
    // Only the two final links differ, so a wheel shares its dependencies with any other build.
    if let Some(root) = env::var(SYSROOT).ok().filter(|root| !root.is_empty()) {
        // gcc looks beside its own files before it looks in a sysroot.
        let flags =
            [format!("--sysroot={root}"), format!("-B{root}/usr/lib64"), format!("-L{root}/usr/lib64")];
        // The libgcc_s that is linked against is this machine's. The one that runs is the user's.
        for flag in flags.iter().map(String::as_str).chain(["-Wl,--allow-shlib-undefined"]) {
            println!("cargo::rustc-link-arg-bins={flag}");
        }
        link.args(flags).args(["-O2", "-fPIC", "shim/find_object.c", "-Wl,--wrap=_dl_find_object"]);
    }
    run(link
        // One export is enough to pull in the archive's single optimised object.
        .args(["-Wl,--undefined=vramwhy_describe_thunk", "-Wl,--version-script=shim/exports.map"])
        // A preloaded libgcc_s would take the place of the newer one that conda ships.
        .arg("-static-libgcc")
        // Binding at load keeps the loader out of hooks that run in signal handlers.
        .args(["-Wl,-z,now", "-Wl,-z,defs", "-Wl,-z,nodelete", "-Wl,-z,noexecstack"])
        .args(["-Wl,--gc-sections", "-Wl,--strip-debug", "-Wl,--as-needed", "-lpthread", "-ldl"]));
}

/// Returns the path of the archive.
fn compile_shim(out: &Path) -> PathBuf {
    let target = env::var("TARGET").expect("cargo sets TARGET");
    // Clippy, the unit tests and the binary each have an OUT_DIR, and one compilation serves them all.
    // Another checkout gets another folder, since cargo tells their files apart only by age.
    let checkout = BuildHasherDefault::<DefaultHasher>::new().hash_one(env::var_os("CARGO_MANIFEST_DIR"));
    let folder = out.ancestors().nth(2).unwrap_or(out).join(format!("vramwhy-shim-for-{checkout:016x}"));
    run(Command::new(env::var_os("CARGO").expect("cargo sets CARGO"))
        .args(["build", "--package", "vramwhy-shim", "--profile", "shim", "--target", &target])
        .arg("--target-dir")
        .arg(&folder)
        // Lints and instrumentation that were meant for the analyzer must not reach the shim.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_BUILD_BUILD_DIR"));
    folder.join(target).join("shim/libvramwhy_shim.a")
}
