//! Tells whether a job folder is finished with, and removes it.
//!
//! Root may do this while the folder's user renames things and plants links. So every folder is
//! held open, no link is followed, and only the names that fabwrap writes are unlinked.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fabwrap_diagnose::Logs;
use fabwrap_diagnose::logs::NodeLog;
use fabwrap_node::{host, processes};
use fabwrap_record::log::probe::PROBE_SUFFIX;
use fabwrap_record::log::{Agent, FORMAT, JOB_LOG, Launcher, NODES, REQUESTS, Time};

use crate::folder::{LOCK_PREFIX, RENDEZVOUS_PREFIX, Tail, is_log_name};

/// An agent writes every few seconds. This allows for NFS's cache and for clocks that differ.
const SETTLED: Duration = Duration::from_secs(10 * 60);
/// An agent whose ranks were killed with the job may write this long after the wrapper's end.
const LAST_LINES_LAG: Duration = Duration::from_secs(10);
/// A job whose end is unknown may only be suspended.
const ABANDONED: Duration = Duration::from_secs(7 * 24 * 3600);

/// A file or folder that stays the same one, whatever happens to its name.
struct PathHandle(File);

impl PathHandle {
    /// A handle only, so that a device or a pipe is not opened.
    fn open(path: &Path, flags: i32) -> io::Result<Self> {
        let mut options = File::options();
        let file = options
            .read(true)
            .custom_flags(libc::O_PATH | flags)
            .open(path)?;
        Ok(Self(file))
    }

    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    fn folder(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        Self::open(
            &self.path().join(name),
            libc::O_DIRECTORY | libc::O_NOFOLLOW,
        )
    }

    fn read_log(&self, name: &OsStr, read: impl FnOnce(Tail) -> io::Result<()>) -> io::Result<()> {
        let log = Self::open(&self.path().join(name), libc::O_NOFOLLOW)?;
        if !log.0.metadata()?.is_file() {
            return Err(io::Error::other("a log is not a regular file"));
        }
        read(Tail::new(log.path()))
    }
}

pub struct StoredJob {
    parent: PathHandle,
    name: OsString,
    folder: PathHandle,
    nodes: Option<PathHandle>,
    /// The names of fabwrap's files, in the folder and in `nodes`.
    files: Vec<OsString>,
    node_files: Vec<OsString>,
    /// The first entry that fabwrap would not have made.
    foreign: Option<PathBuf>,
    pub user: u32,
    /// What those files take on the disk. Their lengths could be made up.
    pub bytes: u64,
    pub last_written: SystemTime,
}

impl StoredJob {
    /// Only `root` itself may be a link.
    pub fn open(root: &Path, path: &Path) -> io::Result<Self> {
        let mut names = path.strip_prefix(root).map_err(io::Error::other)?.iter();
        let name = names.next_back().ok_or(ErrorKind::InvalidInput)?;
        let parent = names.try_fold(PathHandle::open(root, libc::O_DIRECTORY)?, |held, name| {
            held.folder(name)
        })?;
        let folder = parent.folder(name)?;
        let mut job = Self {
            user: folder.0.metadata()?.uid(),
            nodes: folder.folder(NODES).ok(),
            parent,
            name: name.into(),
            folder,
            files: Vec::new(),
            node_files: Vec::new(),
            foreign: None,
            bytes: 0,
            last_written: SystemTime::UNIX_EPOCH,
        };
        job.files = job.list_files(&job.folder.path(), "", |name| {
            [JOB_LOG, REQUESTS].contains(&name)
                || name.starts_with(LOCK_PREFIX)
                || name.starts_with(RENDEZVOUS_PREFIX)
        })?;
        if let Some(nodes) = job.nodes.as_ref().map(PathHandle::path) {
            job.node_files = job.list_files(&nodes, NODES, is_log_name)?;
        }
        Ok(job)
    }

    fn list_files(
        &mut self,
        folder: &Path,
        within: &str,
        is_ours: fn(&str) -> bool,
    ) -> io::Result<Vec<OsString>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (name, found) = (entry.file_name(), entry.metadata()?);
            let is_users = found.uid() == self.user;
            if is_users && found.is_file() && name.to_str().is_some_and(is_ours) {
                self.bytes = self
                    .bytes
                    .saturating_add(found.blocks().saturating_mul(512));
                self.last_written = self.last_written.max(found.modified()?);
                files.push(name);
            } else if !(is_users && found.is_dir() && within.is_empty() && name == NODES) {
                self.foreign.get_or_insert(Path::new(within).join(name));
            }
        }
        Ok(files)
    }

    pub fn age(&self) -> Duration {
        self.last_written.elapsed().unwrap_or_default()
    }

    /// `None` if the job is over and the folder holds nothing else.
    pub fn reason_to_keep(&self) -> io::Result<Option<String>> {
        if let Some(name) = &self.foreign {
            return Ok(Some(format!("{} is not fabwrap's", name.display())));
        }
        let mut logs = Logs::default();
        if self.files.iter().any(|name| name == JOB_LOG) {
            self.folder
                .read_log(JOB_LOG.as_ref(), |mut log| log.read(|line| logs.add(line)))?;
        }
        let launch = logs.launch.as_ref().map(|(_, launch)| launch);
        // Where ranks or several wrappers share the folder, the first one's end is not the job's.
        let has_locks = self
            .files
            .iter()
            .any(|name| name.to_string_lossy().starts_with(LOCK_PREFIX));
        let has_one_wrapper = launch.is_some_and(|it| it.launcher != Launcher::Exec) && !has_locks;
        let is_attached = launch.is_some_and(|it| it.launcher == Launcher::Attach);
        let has_exit = has_one_wrapper && logs.exit.is_some();
        let is_settled = self.age() >= SETTLED;
        let nodes = self.read_nodes()?;

        let wrapper_runs =
            launch.is_some_and(|it| logs.exit.is_none() && runs_here(&it.host, it.pid));
        let is_over = if has_exit {
            // A launcher may return while its ranks run on. Only on another host can that be unknown.
            nodes.open_until.is_empty() || (is_settled && !nodes.outlives(&logs))
        } else {
            is_settled
                && (is_attached
                    || (!has_one_wrapper && nodes.logs > 0 && nodes.open_until.is_empty()))
        };
        let reason = if launch.is_none() && nodes.logs == 0 {
            "no log in it can be read"
        } else if logs.format().max(nodes.format) > Some(FORMAT) {
            "it is from a newer fabwrap"
        } else if wrapper_runs || nodes.runs_here {
            "the job is running"
        } else if !is_over && self.age() < ABANDONED {
            "the job may still be running"
        } else {
            return Ok(None);
        };
        Ok(Some(reason.into()))
    }

    fn read_nodes(&self) -> io::Result<Nodes> {
        let mut all = Nodes::default();
        let Some(folder) = &self.nodes else {
            return Ok(all);
        };
        let is_probe = |name: &&OsString| name.to_string_lossy().ends_with(PROBE_SUFFIX);
        for name in self.node_files.iter().filter(|it| !is_probe(it)) {
            let mut node = NodeLog::default();
            folder.read_log(name, |mut log| log.fold(&mut node, NodeLog::add))?;
            // Slurm kills an agent before it can write its own end.
            let mut processes = node.processes.values();
            let is_closed =
                node.ended || (processes.len() > 0 && processes.all(|it| it.exit.is_some()));
            if !is_closed {
                let name = name.to_string_lossy().into();
                all.open_until.push((name, node.last_heard));
            }
            let Some(agent) = &node.agent else { continue };
            all.logs += 1;
            all.format = all.format.max(Some(agent.format));
            if !is_closed {
                all.runs_here |= runs_here(&agent.host, agent.pid) || has_rank_here(agent, &node);
            }
        }
        Ok(all)
    }

    /// The job's log goes last, so that a folder which is left half removed is found again.
    pub fn remove(mut self) -> io::Result<()> {
        if let Some(nodes) = &self.nodes {
            for name in &self.node_files {
                fs::remove_file(nodes.path().join(name))?;
            }
            fs::remove_dir(self.folder.path().join(NODES))?;
        }
        self.files.sort_by_key(|name| name == JOB_LOG);
        for name in &self.files {
            fs::remove_file(self.folder.path().join(name))?;
        }
        fs::remove_dir(self.parent.path().join(&self.name))
    }
}

/// What the node logs say.
#[derive(Default)]
struct Nodes {
    logs: usize,
    format: Option<u32>,
    /// The logs with a process whose end is not recorded, by name, with the time of their last lines.
    open_until: Vec<(String, Time)>,
    /// An agent or a rank lives on this host.
    runs_here: bool,
}

impl Nodes {
    /// Whether a rank was still recorded well after the wrapper's end.
    fn outlives(&self, logs: &Logs) -> bool {
        let ended = logs.exit.map(|(at, _)| at).unwrap_or_default();
        self.open_until.iter().any(|(name, until)| {
            let ahead = logs.clocks.get(name).copied().unwrap_or(0);
            until.shifted(ahead.saturating_neg()).since(ended) > LAST_LINES_LAG
        })
    }
}

/// A process that started after the rank was first seen has only reused its pid.
fn has_rank_here(agent: &Agent, node: &NodeLog) -> bool {
    let mut open = node.processes.values().filter(|it| it.exit.is_none());
    agent.host == host::name()
        && open.any(|it| processes::started(it.record.pid).is_some_and(|at| at <= it.first_seen))
}

/// Whether that is a process of fabwrap's on this host.
fn runs_here(its_host: &str, pid: u32) -> bool {
    let is_fabwrap = |program: &Vec<u8>| String::from_utf8_lossy(program).contains("fabwrap");
    its_host == host::name()
        && processes::strings(pid, "cmdline")
            .first()
            .is_some_and(is_fabwrap)
}
