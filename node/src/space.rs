//! Where a process writes, and whether there is room left there.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fabwrap_record::log::NoRoom;
use nix::sys::statvfs::fstatvfs;

use crate::host;

/// Libraries open many sockets, and files come early.
const MOST_DESCRIPTORS: usize = 256;
/// Free bytes that still count as full: file systems keep a little back, and a failed write may free some.
const NEARLY_FULL: u64 = 4 << 20;

/// The folders of the files that it has open for writing. This does not touch their file systems.
pub fn written_folders(pid: u32) -> BTreeSet<PathBuf> {
    let descriptors = host::entries(format!("/proc/{pid}/fd")).take(MOST_DESCRIPTORS);
    let folders = descriptors.filter_map(|entry| {
        let path = fs::read_link(entry.path()).ok()?;
        let is_special = ["/dev", "/proc", "/sys"]
            .iter()
            .any(|it| path.starts_with(it));
        let is_file =
            path.is_absolute() && !is_special && !path.to_string_lossy().starts_with("/memfd:");
        // The link has the permissions with which the file was opened.
        let is_written = is_file && entry.metadata().ok()?.mode() & libc::S_IWUSR != 0;
        Some(path.parent().filter(|_| is_written)?.into())
    });
    folders.collect()
}

/// What has run out at `folder`, if anything has. It blocks on a hung file system.
pub fn shortage(folder: &Path) -> Option<NoRoom> {
    let opened = File::open(folder).ok()?;
    let space = fstatvfs(&opened).ok()?;
    let bytes = |blocks: u64| blocks.saturating_mul(space.fragment_size());
    let mut limits = vec![
        (
            false,
            false,
            bytes(space.blocks()),
            bytes(space.blocks_available()),
        ),
        (false, true, space.files(), space.files_available()),
    ];
    if let Some(quota) = quota(&opened) {
        let limit = quota.dqb_bhardlimit.saturating_mul(1024);
        limits.push((true, false, limit, limit.saturating_sub(quota.dqb_curspace)));
        let limit = quota.dqb_ihardlimit;
        limits.push((true, true, limit, limit.saturating_sub(quota.dqb_curinodes)));
    }
    let is_reached = |&(_, of_files, limit, free): &(bool, bool, u64, u64)| {
        limit > 0
            && free
                <= if of_files {
                    0
                } else {
                    NEARLY_FULL.min(limit / 16)
                }
    };
    let (is_quota, of_files, limit, free) = limits.into_iter().find(is_reached)?;
    // An image has no room by design.
    let is_read_only = space
        .flags()
        .contains(nix::sys::statvfs::FsFlags::ST_RDONLY);
    let device = opened.metadata().ok().filter(|_| !is_read_only)?.dev();
    let is_on_it = |above: &&Path| above.metadata().is_ok_and(|it| it.dev() == device);
    Some(NoRoom {
        mount: folder
            .ancestors()
            .take_while(is_on_it)
            .last()?
            .to_string_lossy()
            .into(),
        is_quota,
        of_files,
        limit,
        free,
        ..NoRoom::default()
    })
}

/// The user's quota, where the kernel keeps it. Needs Linux 5.14. A project's quota shows in `statvfs` instead.
fn quota(folder: &File) -> Option<libc::dqblk> {
    const QUOTACTL_FD: libc::c_long = 443;
    const USER_QUOTA: libc::c_int = 0;
    let (command, user) = (
        libc::QCMD(libc::Q_GETQUOTA, USER_QUOTA),
        nix::unistd::geteuid(),
    );
    // SAFETY: zeroes are a valid `dqblk`, which is what this command fills in.
    unsafe {
        let mut quota: libc::dqblk = std::mem::zeroed();
        let result = libc::syscall(
            QUOTACTL_FD,
            folder.as_raw_fd(),
            command,
            user.as_raw(),
            &raw mut quota,
        );
        (result == 0).then_some(quota)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_that_are_open_for_writing_count() {
        let root = fabwrap_testing::tree(&[("in/a", ""), ("out/b", "")]);
        let root = root.path().canonicalize().unwrap();
        let _open = [
            File::open(root.join("in/a")),
            File::create(root.join("out/b")),
        ];
        let folders = written_folders(std::process::id());
        assert!(folders.contains(&root.join("out")) && !folders.contains(&root.join("in")));
    }
}
