//! Reads all logs of a job folder, and notes what is damaged.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io, thread};

use anyhow::{Context, Result, bail};
use fabwrap_diagnose::Logs;
use fabwrap_diagnose::logs::NodeLog;
use fabwrap_record::log::probe::PROBE_SUFFIX;
use fabwrap_record::log::{JOB_LOG, NODES, Time};

use super::Tail;

const MOST_THREADS: usize = 8;
const LOGS_PER_THREAD: usize = 8;

/// Reads a job folder into [`Logs`], again and again while the job runs.
pub struct Reader {
    folder: PathBuf,
    job: Tail,
    nodes: BTreeMap<String, Tail>,
    probes: BTreeMap<String, Tail>,
    /// One while the job runs, whose CPUs they would be.
    threads: usize,
    pub logs: Logs,
}

impl Reader {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            job: Tail::new(folder.join(JOB_LOG)),
            nodes: BTreeMap::new(),
            probes: BTreeMap::new(),
            threads: 1,
            logs: Logs::default(),
        }
    }

    /// Reads a folder that a user has named, and says what is wrong if it holds nothing of a job.
    pub fn open(folder: &Path) -> Result<Self> {
        let name = folder.display();
        let mut entries = fs::read_dir(folder)
            .with_context(|| format!("cannot read the job folder {name}"))?
            .flatten();
        let mut reader = Self::new(folder);
        reader.threads =
            thread::available_parallelism().map_or(1, |cpus| cpus.get().min(MOST_THREADS));
        reader.refresh();
        if reader.logs.launch.is_some()
            || reader
                .logs
                .nodes
                .values()
                .any(|node| node.last_heard > Time::default())
        {
            return Ok(reader);
        }
        if folder.join(JOB_LOG).exists() || !reader.nodes.is_empty() {
            bail!(
                "nothing in {name} can be read; it is damaged, or from a much newer fabwrap: {}",
                reader.logs.damage.join("; ")
            );
        }
        match entries.find(|entry| entry.path().join(JOB_LOG).exists()) {
            Some(job) => bail!(
                "{name} is not a job folder, but holds some, such as {}",
                job.path().display()
            ),
            None => {
                bail!("{name} is not a job folder: it has neither {JOB_LOG} nor logs in {NODES}/")
            }
        }
    }

    /// Takes in what is new. Returns the newest time in each node log that has grown since the
    /// last call, by which its host's clock can be judged.
    pub fn refresh(&mut self) -> Vec<(String, Time)> {
        let logs = &mut self.logs;
        logs.damage.clear();
        // A folder that was collected from a node has none, and may yet be joined with one that has.
        let read = self.job.read(|line| logs.add(line));
        if !read
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        {
            logs.damage.extend(damage(JOB_LOG, read, &self.job));
        }

        let nodes = self.folder.join(NODES);
        match fs::read_dir(&nodes) {
            Ok(entries) => {
                let names = entries
                    .flatten()
                    .filter_map(|entry| entry.file_name().into_string().ok());
                // macOS adds `._name` files to folders that pass through it.
                for name in names.filter(|name| !name.starts_with("._")) {
                    let tails = match &name {
                        name if name.ends_with(".jsonl") => &mut self.nodes,
                        name if name.ends_with(PROBE_SUFFIX) => &mut self.probes,
                        _ => continue,
                    };
                    tails
                        .entry(name)
                        .or_insert_with_key(|name| Tail::new(nodes.join(name)));
                }
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => logs.damage.push(format!("{NODES} cannot be read: {error}")),
        }

        for (name, tail) in &mut self.probes {
            let probe = logs.probes.entry(name.clone()).or_default();
            let read = tail.read(|line| probe.add(line));
            logs.damage
                .extend(damage(&format!("{NODES}/{name}"), read, tail));
        }
        for name in self.nodes.keys() {
            logs.nodes.entry(name.clone()).or_default();
        }
        let mut follows: Vec<_> = self
            .nodes
            .iter_mut()
            .zip(logs.nodes.values_mut())
            .map(|((name, tail), node)| Follow {
                name,
                tail,
                node,
                has_grown: false,
                damage: None,
            })
            .collect();
        read_all(&mut follows, self.threads);
        let mut grown = Vec::new();
        for follow in follows {
            logs.damage.extend(follow.damage);
            if follow.has_grown {
                grown.push((follow.name.clone(), follow.node.last_heard));
            }
        }
        grown
    }
}

/// One node log during one refresh.
struct Follow<'a> {
    name: &'a String,
    tail: &'a mut Tail,
    node: &'a mut NodeLog,
    has_grown: bool,
    damage: Option<String>,
}

impl Follow<'_> {
    fn read(&mut self) {
        let (known, before) = (self.tail.has_read(), self.node.last_heard);
        let read = if self.node.ended {
            Ok(())
        } else {
            self.tail.fold(self.node, NodeLog::add)
        };
        self.has_grown = known && self.node.last_heard > before;
        self.damage = damage(&format!("{NODES}/{}", self.name), read, self.tail);
    }
}

fn read_all(follows: &mut [Follow], threads: usize) {
    let helpers = threads
        .min(follows.len() / LOGS_PER_THREAD)
        .saturating_sub(1);
    let queue = Mutex::new(follows.iter_mut());
    let next = || queue.lock().ok()?.next();
    let work = || std::iter::from_fn(next).for_each(Follow::read);
    thread::scope(|scope| {
        for _ in 0..helpers {
            // Under a tight limit on threads, those that exist do it all.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
}

fn damage(name: &str, read: io::Result<()>, tail: &Tail) -> Option<String> {
    match (read, tail.lines.skipped()) {
        (Err(error), _) if error.kind() == io::ErrorKind::NotFound => {
            Some(format!("{name} is missing"))
        }
        (Err(error), _) => Some(format!("{name} cannot be read: {error}")),
        _ if !tail.has_read() => Some(format!("{name} is empty")),
        (_, 0) => tail
            .lines
            .is_mid_line()
            .then(|| format!("{name} ends in a torn line, which was left out")),
        (_, skipped) => Some(format!(
            "{name}: {skipped} damaged or unknown line(s) were left out"
        )),
    }
}
