//! Creates, writes and reads job folders.

mod latest;
mod reader;
mod tail;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use fabwrap_record::log::Line;
use serde::Serialize;

pub use latest::Latest;
pub use reader::Reader;
pub use tail::Tail;

use crate::clock;

/// Makes `path` for this user alone, or checks that the existing folder is this user's.
pub fn make_private(path: &Path) -> io::Result<()> {
    ensure_out_of_reach(path)?;
    if let Some(parent) = path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o775)
            .create(parent)?;
    }
    make_own(path)?;
    ensure_out_of_reach(path)?;
    ensure_out_of_reach(&path.canonicalize()?)
}

/// Refuses a path that just any user could lead elsewhere, as far as it exists.
///
/// Those who may write to a folder above it by its owner's or group's right are trusted: a
/// project's members share their programs that way too.
fn ensure_out_of_reach(path: &Path) -> io::Result<()> {
    // In a user namespace root's files have another owner.
    let trusted = [nix::unistd::geteuid().as_raw(), 0, fs::metadata("/")?.uid()];
    for entry in path.ancestors() {
        let Some(parent) = entry.parent() else { break };
        let mode = fs::metadata(parent).map_or(0, |it| it.mode());
        if mode & libc::S_IWOTH == 0 {
            continue;
        }
        if mode & libc::S_ISVTX == 0 {
            let parent = parent.display();
            return Err(io::Error::other(format!(
                "any user may replace what is in {parent} (chmod +t or o-w stops that)"
            )));
        }
        if fs::symlink_metadata(entry).is_ok_and(|it| !trusted.contains(&it.uid())) {
            let entry = entry.display();
            return Err(io::Error::other(format!("{entry} belongs to another user")));
        }
    }
    Ok(())
}

fn make_own(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            let existing = fs::metadata(path)?;
            if !existing.is_dir() {
                Err(io::ErrorKind::NotADirectory.into())
            } else if existing.uid() != nix::unistd::geteuid().as_raw() {
                Err(io::Error::other("it belongs to another user"))
            } else {
                Ok(())
            }
        }
        made => made,
    }
}

/// Creates a file that must not exist yet.
pub fn create_log(path: &Path) -> io::Result<File> {
    File::options()
        .append(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
}

/// Adds one line to an existing log. Closing the file is what shows it to other NFS clients.
pub fn append<E: Serialize>(path: &Path, event: E) -> io::Result<()> {
    let mut line = Vec::new();
    Line {
        at: clock::now(),
        event,
    }
    .append_to(&mut line);
    File::options().append(true).open(path)?.write_all(&line)
}

/// `text` with nothing in it that a path or a shell would give a meaning.
pub fn file_name(text: &str) -> String {
    let keep = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    text.chars()
        .take(64)
        .map(|letter| if keep(letter) { letter } else { '_' })
        .collect()
}
