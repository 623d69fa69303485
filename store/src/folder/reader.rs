//! Reads all logs of a job folder, and notes what is damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::{fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use fabwrap_diagnose::Logs;
use fabwrap_diagnose::logs::NodeLog;
use fabwrap_node::host;
use fabwrap_record::log::probe::PROBE_SUFFIX;
use fabwrap_record::log::{FORMAT, JOB_LOG, NODES, Time};

use super::copies::{Copies, is_archive};
use super::{NODE_SUFFIX, Tail};

const MOST_THREADS: usize = 8;
const LOGS_PER_THREAD: usize = 8;

/// Reads a job folder into [`Logs`], again and again while the job runs.
#[derive(Default)]
pub struct Reader {
    folder: PathBuf,
    job: Tail,
    nodes: BTreeMap<String, Tail>,
    probes: BTreeMap<String, Tail>,
    /// Of the logs that were read once.
    lasting_damage: Vec<String>,
    /// Only one while the job runs, since more would take the job's CPUs.
    threads: usize,
    pub logs: Logs,
}

impl Reader {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            job: Tail::new(folder.join(JOB_LOG)),
            threads: 1,
            ..Self::default()
        }
    }

    /// Reads a folder or tar file that a user has named, and says what is wrong if it holds
    /// nothing of a job.
    pub fn open(folder: &Path) -> Result<Self> {
        let name = folder.display();
        let mut reader = Self::new(folder);
        if folder.is_file() && is_archive(&name.to_string()) {
            let mut copies = Copies::of(&mut reader.logs);
            copies
                .add_archive(folder)
                .with_context(|| format!("cannot read {name}"))?;
            ensure!(
                !copies.has_other_launch,
                "{name} holds several jobs; unpack it, and name the folder"
            );
        } else {
            fs::read_dir(folder).with_context(|| format!("cannot read the job folder {name}"))?;
            reader.threads =
                thread::available_parallelism().map_or(1, |cpus| cpus.get().min(MOST_THREADS));
            reader.refresh();
            reader.add_copies();
        }
        let logs = &reader.logs;
        let is_heard = |node: &NodeLog| node.last_heard > Time::default();
        if logs.launch.is_some() || logs.nodes.values().any(is_heard) {
            return Ok(reader);
        }
        let damage: Vec<_> = logs.all_damage().collect();
        ensure!(
            damage.is_empty(),
            "nothing in {name} can be read; it is damaged, or from a much newer fabwrap: {}",
            damage.join("; ")
        );
        match host::entries(folder).find(|entry| entry.path().join(JOB_LOG).exists()) {
            Some(job) => bail!(
                "{name} is not a job folder, but holds some, such as {}",
                job.path().display()
            ),
            None => {
                bail!("{name} is not a job folder: it has neither {JOB_LOG} nor logs in {NODES}/")
            }
        }
    }

    /// All the files that `refresh` does not follow.
    fn add_copies(&mut self) {
        let names = |folder: PathBuf| -> BTreeSet<_> {
            let entries = host::entries(folder);
            entries
                .filter_map(|it| it.file_name().into_string().ok())
                .collect()
        };
        let mut beside = names(self.folder.clone());
        beside.remove(JOB_LOG);
        let within = names(self.folder.join(NODES))
            .into_iter()
            .filter(|name| !name.ends_with(NODE_SUFFIX) && !name.ends_with(PROBE_SUFFIX))
            .map(|name| format!("{NODES}/{name}"));

        let first_of_copies = self.logs.damage.len();
        let mut copies = Copies::of(&mut self.logs);
        for name in within.chain(beside) {
            copies.add_file(&self.folder.join(&name), &name);
        }
        self.lasting_damage = self.logs.damage[first_of_copies..].into();
    }

    /// Takes in what is new. Returns the newest time in each node log that has grown since the
    /// last call, by which its host's clock can be judged.
    pub fn refresh(&mut self) -> Vec<(String, Time)> {
        let logs = &mut self.logs;
        logs.damage.clone_from(&self.lasting_damage);
        // A folder that was collected from a node has none, and may yet be joined with one that has.
        let read = self.job.read(|line| logs.add(line));
        if !read
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        {
            logs.damage.extend(self.job.damage(JOB_LOG, read));
        }

        let nodes = self.folder.join(NODES);
        match fs::read_dir(&nodes) {
            Ok(entries) => {
                let names = entries
                    .flatten()
                    .filter_map(|entry| entry.file_name().into_string().ok());
                // macOS adds `._name` files to folders that pass through it.
                for name in names.filter(|name| !name.starts_with("._")) {
                    let tail = Tail::new(nodes.join(&name));
                    if name.ends_with(NODE_SUFFIX) && !self.nodes.contains_key(&name) {
                        logs.nodes.insert(name.clone(), NodeLog::default());
                        self.nodes.insert(name, tail);
                    } else if name.ends_with(PROBE_SUFFIX) && !self.probes.contains_key(&name) {
                        logs.probes.entry(name.clone()).or_default();
                        self.probes.insert(name, tail);
                    }
                }
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => logs.damage.push(format!("{NODES} cannot be read: {error}")),
        }

        for (name, tail) in &mut self.probes {
            let Some(probe) = logs.probes.get_mut(name) else {
                continue;
            };
            let read = tail.read(|line| probe.add(line));
            logs.damage
                .extend(tail.damage(&format!("{NODES}/{name}"), read));
        }
        // A log that turned out to be a copy has no place among them any more.
        let mut tails: BTreeMap<_, _> = self.nodes.iter_mut().collect();
        let all = logs.nodes.iter_mut();
        let followed = all.filter_map(|(name, node)| Some((name, tails.remove(name)?, node)));
        read_all(followed.collect(), self.threads)
    }
}

/// Returns the newest time in each that has grown.
fn read_all(logs: Vec<(&String, &mut Tail, &mut NodeLog)>, threads: usize) -> Vec<(String, Time)> {
    let helpers = threads.min(logs.len() / LOGS_PER_THREAD).saturating_sub(1);
    let (queue, (sender, grown)) = (Mutex::new(logs.into_iter()), channel());
    let next = || queue.lock().ok()?.next();
    let work = || {
        while let Some((name, tail, node)) = next() {
            let (known, before) = (tail.has_read(), node.last_heard);
            let read = if node.ended {
                Ok(())
            } else {
                tail.fold(node, NodeLog::add)
            };
            node.damage = tail.damage(&format!("{NODES}/{name}"), read);
            if known && node.last_heard > before {
                let _ = sender.send((name.clone(), node.last_heard));
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..helpers {
            // Under a tight limit on threads, those that exist do it all.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    grown.try_iter().collect()
}

/// A run that others are compared with, and that must not be misread.
pub fn open_run(folder: &Path) -> Result<Logs> {
    let logs = Reader::open(folder)?.logs;
    if let Some(format) = logs.format().filter(|&format| format > FORMAT) {
        bail!(
            "{} has format {format}, which is newer than this fabwrap's {FORMAT}",
            folder.display()
        );
    }
    Ok(logs)
}
