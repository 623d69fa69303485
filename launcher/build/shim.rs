//! Builds and links the shim.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// On x86-64 these have an older version that behaves differently, and its callers must not bind to
/// the shim. All other exports have no version.
const VERSIONS_X86_64: &str = "GLIBC_2.15 { posix_spawn; posix_spawnp; };";
const VERSIONS_AARCH64: &str = "GLIBC_2.17 { posix_spawn; posix_spawnp; };";

/// Leaves `libfabwrap.so` in `out`, and a digest of it in `FABWRAP_SHIM_DIGEST`.
pub fn build(out: &Path) {
    let archive = archive(out, "fabwrap-shim", &["src", "record/src", "Cargo.toml"]);

    let versions = out.join("versions.map");
    let script = match env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        Ok("x86_64") => VERSIONS_X86_64,
        _ => VERSIONS_AARCH64,
    };
    fs::write(&versions, script).expect("OUT_DIR is writable");

    // rustc's own link step cannot take a version script with every linker.
    let library = out.join("libfabwrap.so");
    run(super::linker()
        .args(["-shared", "-nostartfiles", "-o"])
        .arg(&library)
        .args(["-Xlinker", "--version-script", "-Xlinker"])
        .arg(versions)
        .arg("-Wl,--undefined=dlsym,--gc-sections,--strip-debug,-z,defs,-z,now,-z,nodelete,-z,noexecstack")
        .arg(archive));
    publish_digest("FABWRAP_SHIM_DIGEST", &library);
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the launcher is in the workspace")
}

/// Builds a package as a static library.
pub fn archive(out: &Path, package: &str, inputs: &[&str]) -> PathBuf {
    for input in inputs {
        println!("cargo::rerun-if-changed={}", root().join(input).display());
    }
    let target = env::var("TARGET").expect("cargo sets TARGET");
    let target_dir = out.join("shim");

    // A build of its own keeps other members from turning on std in shared dependencies. Flags
    // meant for the outer build, such as coverage or a newer CPU, could make it unloadable.
    run(
        Command::new(env::var_os("CARGO").expect("cargo sets CARGO"))
            .current_dir(root())
            .env_remove("CARGO_ENCODED_RUSTFLAGS")
            .env_remove("RUSTFLAGS")
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .env("CARGO_BUILD_BUILD_DIR", &target_dir)
            .args(["rustc", "--package", package])
            .args(["--profile=shim", "--crate-type=staticlib"])
            .args(["--target", &target, "--target-dir"])
            .arg(&target_dir)
            .args(["--", "--cfg=fabwrap_shim", "-Cforce-unwind-tables=yes"]),
    );
    let name = format!("shim/lib{}.a", package.replace('-', "_"));
    target_dir.join(target).join(name)
}

pub fn publish_digest(variable: &str, file: &Path) {
    let mut digest = DefaultHasher::new();
    digest.write(&fs::read(file).expect("the linker wrote it"));
    println!("cargo::rustc-env={variable}={:016x}", digest.finish());
}

pub fn run(command: &mut Command) {
    let status = command
        .status()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}
