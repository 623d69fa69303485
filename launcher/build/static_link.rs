//! The binary is also the agent, which must start inside containers with an older glibc. A static
//! binary also ignores the user's `LD_PRELOAD`, which is meant for the job.
//!
//! `-Ctarget-feature=+crt-static` cannot be asked for by a package that is built with
//! `cargo install`. So the libraries that rustc names are shadowed by their static versions.

use std::fs;
use std::path::{Path, PathBuf};

pub fn request(out: &Path) {
    let runtime = ["libc.a", "libgcc_eh.a", "libgcc.a"];
    let shadows: [(&str, &[&str]); 7] = [
        ("libc.a", &runtime),
        ("libgcc_s.a", &runtime),
        ("libdl.a", &["libdl.a"]),
        ("libm.a", &["libm.a"]),
        ("libpthread.a", &["libpthread.a"]),
        ("librt.a", &["librt.a"]),
        ("libutil.a", &["libutil.a"]),
    ];
    let folder = out.join("static");
    fs::create_dir_all(&folder).expect("OUT_DIR is writable");
    for (name, archives) in shadows {
        let paths: Option<Vec<_>> = archives.iter().map(|archive| locate(archive)).collect();
        let Some(paths) = paths.filter(|_| locate("rcrt1.o").is_some()) else {
            println!(
                "cargo::warning=static glibc not found: fabwrap will not see ranks in containers older than this host"
            );
            return;
        };
        let quoted: Vec<_> = paths
            .iter()
            .map(|path| format!("\"{}\"", path.display()))
            .collect();
        fs::write(folder.join(name), format!("GROUP({})\n", quoted.join(" ")))
            .expect("OUT_DIR is writable");
    }
    println!("cargo::rustc-link-arg-bins=-L{}", folder.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
}

fn locate(file: &str) -> Option<PathBuf> {
    let output = super::linker()
        .arg(format!("-print-file-name={file}"))
        .output()
        .ok()?;
    let path = PathBuf::from(String::from_utf8(output.stdout).ok()?.trim());
    path.is_absolute().then_some(path)
}
