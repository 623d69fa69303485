//! Creates, writes and reads job folders.

mod access;
mod copies;
mod latest;
mod names;
mod reader;
mod tail;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use fabwrap_node::clock;
use fabwrap_record::log::{JOB_LOG, JobEvent, Launch, Line};
use serde::Serialize;

use access::Access;
pub use access::{is_shared_root, own_part};
pub use copies::launch_id;
pub use latest::latest;
pub use names::{
    DRAFT_SUFFIX, LOCK_PREFIX, NODE_SUFFIX, RENDEZVOUS_PREFIX, file_name, is_log_name, log_name,
};
pub use reader::{Reader, open_run};
pub use tail::Tail;

/// Makes `path` for this user alone, or checks that the existing folder is this user's. Under a
/// shared log root the root's group may read it too.
pub fn make_private(path: &Path) -> io::Result<()> {
    ensure_safe_path(path)?;
    let missing: Vec<_> = path
        .ancestors()
        .skip(1)
        .take_while(|it| !it.exists())
        .collect();
    for above in missing.into_iter().rev() {
        match Access::of(above) {
            Access::Private => DirBuilder::new()
                .recursive(true)
                .mode(0o775)
                .create(above)?,
            _ => make_own(above)?,
        }
    }
    make_own(path)?;
    ensure_safe_path(path)?;
    ensure_safe_path(&path.canonicalize()?)
}

/// Gives a folder that the user has made the mode of one that fabwrap makes.
pub fn adopt(path: &Path) {
    Access::of(path).apply(path);
}

/// Refuses a path in which any user could replace a part, such as by a link. Checks the parts that exist.
///
/// Those who may write to a folder above it by its owner's or group's right are trusted: a
/// project's members share their programs that way too.
fn ensure_safe_path(path: &Path) -> io::Result<()> {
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
    let access = Access::of(path);
    match DirBuilder::new()
        .mode(access.first_folder_mode())
        .create(path)
    {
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
        made => made.map(|()| access.apply(path)),
    }
}

/// Creates a file that must not exist yet.
pub fn create_log(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    let file = options
        .append(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    Access::of(path).apply(path);
    Ok(file)
}

/// The first line of a job's log, once that is written.
pub fn launch(job_folder: &Path) -> Option<Launch> {
    let mut found = None;
    let _ = Tail::new(job_folder.join(JOB_LOG)).read(|line| {
        if let JobEvent::Launch(launch) = line.event {
            found = Some(launch);
        }
    });
    found
}

/// Adds one line to an existing log. Closing the file is what shows it to other NFS clients.
pub fn append<E: Serialize>(path: &Path, event: E) -> io::Result<()> {
    let (at, mut line) = (clock::now(), Vec::new());
    Line { at, event }.append_to(&mut line);
    let mut options = File::options();
    options
        .append(true)
        .custom_flags(nix::libc::O_NOFOLLOW)
        .open(path)?
        .write_all(&line)
}
