//! Builds the programs that load a library, which the static binary cannot. Like the shim they need
//! only symbols of GLIBC_2.17 or older, whichever glibc they are built on.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::shim::{archive, run};

/// glibc 2.34 moved these into libc under a new version, which a plain link would ask for.
const MOVED: [&str; 9] = [
    "__libc_start_main",
    "dlclose",
    "dlerror",
    "dlopen",
    "dlsym",
    "pthread_getspecific",
    "pthread_key_create",
    "pthread_key_delete",
    "pthread_setspecific",
];
const OLD_LIBRARIES: &str =
    "-Wl,--push-state,--no-as-needed,-l:libdl.so.2,-l:libpthread.so.0,--pop-state";
/// These have no old version. std needs them only for a panic's backtrace, after which it aborts anyway.
/// So the programs must not ask for a file's metadata, as `fs::read` does.
const FOR_BACKTRACES: [&str; 2] = ["fstat64", "stat64"];
/// std works without these if they are undefined, as `--wrap` leaves them.
const OPTIONAL: [&str; 3] = ["__cxa_thread_atexit_impl", "gettid", "statx"];

/// Leaves the program in `out`, under its package's name.
pub fn build(out: &Path, package: &str, folder: &str) -> PathBuf {
    let (program, stubs) = (out.join(package), out.join("old_symbols.s"));
    fs::write(&stubs, old_symbols()).expect("OUT_DIR is writable");
    run(super::linker()
        .arg("-o")
        .args([&program, &stubs, &archive(out, package, &[folder])])
        .args(OPTIONAL.map(|symbol| format!("-Wl,--wrap={symbol}")))
        .arg("-Wl,--gc-sections,--strip-debug,-z,now,-z,noexecstack")
        .arg(OLD_LIBRARIES));
    program
}

/// Assembly that defines each of those as a jump to an old version. An old `__libc_start_main` runs no
/// constructors for new start-up code, so the programs must need none.
fn old_symbols() -> String {
    let (oldest, jump) = match env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        Ok("x86_64") => ("GLIBC_2.2.5", "jmp"),
        _ => ("GLIBC_2.17", "b"),
    };
    let moved = MOVED.map(|symbol| (symbol, symbol));
    let mut text = String::from(".text\n");
    for (symbol, target) in moved
        .into_iter()
        .chain(FOR_BACKTRACES.map(|it| (it, "abort")))
    {
        let _ = writeln!(text, ".symver old_{symbol}, {target}@{oldest}");
        let _ = writeln!(text, ".globl {symbol}\n.hidden {symbol}");
        let _ = writeln!(text, ".type {symbol}, %function");
        let _ = writeln!(text, "{symbol}: {jump} old_{symbol}");
    }
    text
}
