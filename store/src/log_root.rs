//! Finds the job folders in a log root.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use fabwrap_node::host;
use fabwrap_record::log::{JOB_LOG, NODES};

use crate::folder;

/// In the working folder.
pub const DEFAULT: &str = "fabwrap-logs";

#[derive(Default)]
pub struct Listing {
    pub folders: Vec<PathBuf>,
    /// With the reason.
    pub unreadable: Vec<(PathBuf, String)>,
    /// The root is shared and could be listed, so a user without a folder has left no record.
    pub is_of_all_users: bool,
}

/// By its entries' names alone. One that was collected from a node has no log of the wrapper's.
pub fn is_job_folder(path: &Path) -> bool {
    let is_log = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        name.trim_end_matches(".gz").ends_with(folder::NODE_SUFFIX)
    };
    let has_logs = path.join(JOB_LOG).symlink_metadata().is_ok()
        || host::entries(path.join(NODES)).any(is_log);
    // Any user may put a file of that name there.
    has_logs && !folder::is_shared_root(path)
}

/// Those in `root` and in its subfolders, without links and hidden folders such as the shim's cache.
/// In a shared root that cannot be listed, only this user's.
pub fn list(root: &Path) -> io::Result<Listing> {
    let own = folder::own_part(root);
    let top = subfolders(root);
    let mut listing = Listing {
        is_of_all_users: own != root && top.is_ok(),
        ..Listing::default()
    };
    let top = match top {
        Err(_) if own != root && !own.exists() => Vec::new(),
        Err(_) if own != root => vec![own],
        top => top?,
    };
    for path in top {
        if is_job_folder(&path) {
            listing.folders.push(path);
            continue;
        }
        for path in listing.inside(path) {
            if is_job_folder(&path) {
                listing.folders.push(path);
            } else {
                // Only to learn whether it is unreadable.
                listing.inside(path);
            }
        }
    }
    Ok(listing)
}

impl Listing {
    fn inside(&mut self, path: PathBuf) -> Vec<PathBuf> {
        subfolders(&path).unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                self.unreadable.push((path, error.to_string()));
            }
            Vec::new()
        })
    }
}

fn subfolders(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let name = entry.file_name();
        let is_hidden = name.as_encoded_bytes().starts_with(b".") || name == "lost+found";
        if !is_hidden && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}

/// The wrapper's log, and then the nodes'.
pub fn logs(job_folder: &Path) -> impl Iterator<Item = PathBuf> {
    let nodes = host::entries(job_folder.join(NODES)).map(|entry| entry.path());
    [job_folder.join(JOB_LOG)].into_iter().chain(nodes)
}

pub fn last_written(job_folder: &Path) -> Option<SystemTime> {
    let times = logs(job_folder).filter_map(|log| log.symlink_metadata().ok()?.modified().ok());
    times.max()
}
