//! Finds an installed copy of a file that the binary carries, or writes one where the job's nodes can
//! load it.
//!
//! The file is named by its content and never overwritten: a library that changes under a running
//! process crashes it.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use fabwrap_node::variables;
use nix::sys::statfs::statfs;
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::folder;

const CACHE: &str = "FABWRAP_CACHE";
/// `statfs` types of NFS, Lustre, GPFS, BeeGFS, CephFS, PanFS, WekaFS, 9P and FUSE.
const SHARED_FILE_SYSTEMS: [u64; 9] = [
    0x6969,
    0x0bd0_0bd0,
    0x4750_4653,
    0x1983_0326,
    0x00c3_6400,
    0xaad7_aaea,
    0x1803_1977,
    0x0102_1997,
    0x6573_5546,
];

/// A file that the binary carries.
#[derive(Clone, Copy)]
pub struct Embedded {
    /// Holds a digest of the contents.
    pub name: &'static str,
    pub contents: &'static [u8],
}

/// The packages' copy, or else one in the cache.
pub fn find_or_lay(job_folder: &Path, file: Embedded) -> Result<PathBuf> {
    if variables::path(CACHE).is_none()
        && let Some(path) = installed(file)
    {
        return Ok(path);
    }
    lay(job_folder, file)
}

pub fn lay(job_folder: &Path, Embedded { name, contents }: Embedded) -> Result<PathBuf> {
    let mut failure = None;
    for cache in caches(job_folder) {
        match lay_in(&cache, name, contents)
            .with_context(|| format!("cannot keep {name} in {} (set {CACHE})", cache.display()))
        {
            Ok(path) => return Ok(path),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.expect("there is always a place to try"))
}

/// The packages have the shim in `lib/fabwrap`, beside the binary's `bin`.
///
/// Above a lone binary there may be a folder such as /tmp, where anyone can make a `lib`. So all of
/// that path must be root's or the binary's owner's alone. A link counts as writable by all.
fn installed(Embedded { name, contents }: Embedded) -> Option<PathBuf> {
    let binary = env::current_exe().ok()?;
    let owner = fs::metadata(&binary).ok()?.uid();
    let prefix = binary.parent()?.parent()?;
    let path = prefix.join("lib/fabwrap").join(name);
    let is_safe = |part: &Path| {
        fs::symlink_metadata(part)
            .is_ok_and(|it| [0, owner].contains(&it.uid()) && it.mode() & 0o022 == 0)
    };
    let is_usable = (path.ancestors().take_while(|&part| part != prefix)).all(is_safe)
        && fits_preload(&path)
        && allows_programs(&path).unwrap_or(false)
        && fs::read(&path).is_ok_and(|bytes| bytes == contents);
    is_usable.then_some(path)
}

fn fits_preload(path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    !bytes.iter().any(|byte| b": \t\n$".contains(byte))
}

fn allows_programs(path: &Path) -> Result<bool> {
    Ok(!statvfs(path)?.flags().contains(FsFlags::ST_NOEXEC))
}

/// Best first. The nodes must share the job folder anyway, so beside it is safe where home may not be.
fn caches(job_folder: &Path) -> Vec<PathBuf> {
    if let Some(chosen) = variables::path(CACHE) {
        return vec![std::path::absolute(&chosen).unwrap_or(chosen)];
    }
    let user = nix::unistd::geteuid();
    let folder = |name| variables::path(name).filter(|path| path.is_absolute() && path.is_dir());
    let (home, cache) = match folder("XDG_CACHE_HOME") {
        Some(chosen) => (Some(chosen), "fabwrap"),
        None => (folder("HOME"), ".cache/fabwrap"),
    };
    let device = |path: &Path| fs::metadata(path).ok().map(|it| it.dev());
    let is_shared = |path: &Path| {
        statfs(path).is_ok_and(|it| SHARED_FILE_SYSTEMS.contains(&(it.filesystem_type().0 as u64)))
    };
    let home_first = home
        .as_ref()
        .is_some_and(|home| device(home) == device(job_folder) || is_shared(home));

    let mut caches = [
        home.map(|home| home.join(cache)),
        Some(job_folder.with_file_name(format!(".fabwrap-cache-{user}"))),
    ];
    if !home_first {
        caches.reverse();
    }
    caches
        .into_iter()
        .flatten()
        .chain([format!("/tmp/fabwrap-cache-{user}").into()])
        .collect()
}

fn lay_in(cache: &Path, name: &str, contents: &[u8]) -> Result<PathBuf> {
    ensure!(
        fits_preload(cache),
        "LD_PRELOAD cannot hold a path with a space, a colon or a dollar sign"
    );
    folder::make_private(cache)?;
    ensure!(
        fs::metadata(cache)?.mode() & 0o022 == 0,
        "other users may write to it"
    );
    ensure!(allows_programs(cache)?, "its file system is mounted noexec");

    let path = cache.join(name);
    match fs::read(&path) {
        Ok(bytes) if bytes == contents => return Ok(path),
        Err(error) if error.kind() != io::ErrorKind::NotFound => bail!(error),
        // Renaming over a damaged copy leaves those who have it mapped alone.
        _ => {}
    }
    let draft = cache.join(format!(
        ".draft-{}-{}",
        folder::file_name(&fabwrap_node::host::name()),
        std::process::id()
    ));
    let written = write_new(&draft, contents).and_then(|()| put_in_place(&draft, &path, contents));
    let _ = fs::remove_file(&draft);
    written?;
    Ok(path)
}

fn write_new(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o555)
        .open(path)?;
    file.write_all(contents)?;
    file.sync_all()
}

/// Tries a hard link first. A rename would replace a good copy that another job has just written, and on NFS
/// that job's handle would go stale.
fn put_in_place(draft: &Path, path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::hard_link(draft, path).is_ok() || fs::read(path).is_ok_and(|bytes| bytes == contents) {
        return Ok(());
    }
    fs::rename(draft, path)
}
