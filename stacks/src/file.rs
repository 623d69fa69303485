//! The file that a sleeping thread's system call is about, and its mount.
//!
//! Only /proc is read, since that file system may be the one that hangs. So a link in a path is not followed.

use std::ffi::{CStr, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fabwrap_record::log::AwaitedFile;
use fabwrap_record::secrets;
use procfs_core::process::MountInfos;

use crate::module::bounded;
use crate::sys;
use crate::task::Task;

/// Their first argument is a descriptor.
const ON_DESCRIPTOR: &[i64] = &[
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_pread64,
    libc::SYS_preadv,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_pwrite64,
    libc::SYS_pwritev,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_flock,
    libc::SYS_fcntl,
    libc::SYS_fstat,
    libc::SYS_ftruncate,
    libc::SYS_fallocate,
    libc::SYS_getdents64,
];
/// Their first two are a folder's descriptor and a path.
const IN_FOLDER: &[i64] = &[
    libc::SYS_openat,
    libc::SYS_newfstatat,
    libc::SYS_statx,
    libc::SYS_faccessat,
    libc::SYS_mkdirat,
    libc::SYS_unlinkat,
    libc::SYS_renameat2,
    libc::SYS_readlinkat,
];
/// Their first is a path.
#[cfg(target_arch = "x86_64")]
const ON_PATH: &[i64] = &[
    libc::SYS_open,
    libc::SYS_stat,
    libc::SYS_lstat,
    libc::SYS_access,
    libc::SYS_mkdir,
    libc::SYS_unlink,
    libc::SYS_rename,
    libc::SYS_readlink,
];
#[cfg(not(target_arch = "x86_64"))]
const ON_PATH: &[i64] = &[];

pub fn awaited(task: Task) -> Option<AwaitedFile> {
    let asleep = task.asleep().ok()??;
    let [first, second] = asleep.arguments?;
    let open = |fd: i32| match fd {
        libc::AT_FDCWD => fs::read_link(task.path("cwd")).ok(),
        fd => fs::read_link(task.path(&format!("fd/{fd}"))).ok(),
    };
    let path = match asleep.call {
        call if ON_DESCRIPTOR.contains(&call) => open(first as i32)?,
        call if IN_FOLDER.contains(&call) => open(first as i32)?.join(path_at(task, second)?),
        call if ON_PATH.contains(&call) => open(libc::AT_FDCWD)?.join(path_at(task, first)?),
        _ => return None,
    };
    // Sockets and pipes have no path, and devices are no files.
    (path.is_absolute() && !path.starts_with("/dev")).then_some(())?;
    let mounts: MountInfos = task.parse("mountinfo")?;
    let around = mounts
        .into_iter()
        .filter(|it| path.starts_with(&it.mount_point));
    let mount = around.max_by_key(|it| it.mount_point.as_os_str().len())?;
    let words = |path: &Path| bounded(&secrets::mask_text(&path.to_string_lossy()));
    Some(AwaitedFile {
        path: words(&path),
        mount: words(&mount.mount_point),
        source: words(mount.mount_source.unwrap_or_default().as_ref()),
        kind: bounded(&mount.fs_type),
    })
}

fn path_at(task: Task, address: u64) -> Option<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = sys::read_memory(task.tid, address, &mut bytes).ok()?;
    let text = CStr::from_bytes_until_nul(&bytes[..length]).ok()?;
    Some(OsStr::from_bytes(text.to_bytes()).into())
}
