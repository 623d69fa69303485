//! Who may read a job folder: its user alone, or under a shared log root also the root's group.
//!
//! A job's user is not in that group, and so cannot give it a file. The group has to be inherited
//! from the root, which also lets an agent know the policy without being told.

use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const SET_GROUP: u32 = libc::S_ISGID;
const ALL_OTHERS: u32 = libc::S_IRWXO;

/// As after `chmod 3773`: all may add to it and only its group may list
/// it. A project's folder or `/scratch` has no such mode by chance.
fn is_drop_box(folder: &Metadata) -> bool {
    let needed = SET_GROUP | libc::S_ISVTX | libc::S_IRGRP | libc::S_IWOTH;
    folder.mode() & (needed | libc::S_IROTH) == needed
}

pub fn is_shared_root(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| is_drop_box(&it))
}

/// Where this user's job folders go. In a shared root each user has a folder, since jobs of two
/// users may have one name, and since no user could list the root.
pub fn own_part(log_root: &Path) -> PathBuf {
    if is_shared_root(log_root) {
        log_root.join(nix::unistd::geteuid().to_string())
    } else {
        log_root.into()
    }
}

/// Who may read a new entry in a folder.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Private,
    Shared {
        group: u32,
        /// A folder above it already keeps out all but the user and the group.
        is_guarded: bool,
    },
}

impl Access {
    pub fn of(entry: &Path) -> Self {
        let parent = entry.parent().and_then(|it| it.canonicalize().ok());
        let mut below: Option<Metadata> = None;
        for folder in parent.iter().flat_map(|parent| parent.ancestors()) {
            let Ok(found) = fs::metadata(folder) else {
                break;
            };
            if is_drop_box(&found) {
                let group = found.gid();
                let guards = |top: Metadata| top.gid() == group && top.mode() & ALL_OTHERS == 0;
                let is_guarded = below.is_some_and(guards);
                return Self::Shared { group, is_guarded };
            }
            below = Some(found);
        }
        Self::Private
    }

    /// To create a folder with. Most umasks then leave nothing to be changed.
    pub fn first_folder_mode(self) -> u32 {
        if self == Self::Private { 0o700 } else { 0o750 }
    }

    /// Gives a new entry its mode, whatever the umask. Some file systems have no modes to set.
    pub fn apply(self, path: &Path) {
        let Ok(entry) = fs::metadata(path) else {
            return;
        };
        let folder_mode = match self {
            Self::Shared { group, .. } if group == entry.gid() => 0o750,
            // A chmod by one who is not in a folder's group stops it from being inherited.
            Self::Shared {
                is_guarded: true, ..
            } => 0o755,
            _ => 0o700,
        };
        let mode = if entry.is_dir() {
            folder_mode
        } else {
            folder_mode & 0o666
        };
        if entry.mode() & 0o777 != mode {
            let mode = mode | (entry.mode() & SET_GROUP);
            let _ = fs::set_permissions(path, Permissions::from_mode(mode));
        }
    }
}
