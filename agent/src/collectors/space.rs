//! Says which file system had no room left for a process that has failed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use fabwrap_node::space;
use fabwrap_node::worker::Worker;
use fabwrap_record::log::{NoRoom, NodeEvent, ProcessId, Time};

use crate::collector::{Collector, Event, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};

/// A rank may close its files before it fails, so they are also listed whenever its age has doubled.
const SHORTEST_REVIEW: Duration = Duration::from_secs(1);
const LONGEST_REVIEW: Duration = Duration::from_secs(300);
const REVIEWS_A_TICK: usize = 4;
const MOST_FOLDERS: usize = 16;
const MOST_PENDING: usize = 256;
const FRESH: Duration = Duration::from_secs(2);

/// Each folder with whether the process is known to write to it.
type Folders = Vec<(PathBuf, bool)>;

pub struct Space {
    worker: Worker<(ProcessId, Folders), Option<NoRoom>>,
    /// By pid.
    writers: BTreeMap<u32, Writer>,
}

#[derive(Default)]
struct Writer {
    since: Time,
    review_at: Time,
    written: BTreeSet<PathBuf>,
    working: Option<PathBuf>,
}

impl Writer {
    fn review(&mut self, pid: u32, now: Time) {
        self.review_at = now + now.since(self.since).clamp(SHORTEST_REVIEW, LONGEST_REVIEW);
        let before = std::mem::take(&mut self.written);
        let latest_first = space::written_folders(pid).into_iter().chain(before);
        for folder in latest_first {
            if self.written.len() < MOST_FOLDERS {
                self.written.insert(folder);
            }
        }
        self.working = std::fs::read_link(format!("/proc/{pid}/cwd"))
            .ok()
            .or(self.working.take());
    }
}

impl Space {
    pub fn start() -> std::io::Result<Self> {
        // A host's ranks fail together, and a shared file system should not be asked for each.
        let mut known = BTreeMap::<PathBuf, (Instant, Option<NoRoom>)>::new();
        let check = move |(process, folders): (_, Folders)| {
            known.retain(|_, (at, _)| at.elapsed() < FRESH);
            folders.into_iter().find_map(|(folder, is_written)| {
                let (_, found) = known
                    .entry(folder)
                    .or_insert_with_key(|it| (Instant::now(), space::shortage(it)));
                Some(NoRoom {
                    process,
                    is_written,
                    ..found.clone()?
                })
            })
        };
        let (worker, writers) = (Worker::start(MOST_PENDING, check)?, BTreeMap::new());
        Ok(Self { worker, writers })
    }
}

impl Collector for Space {
    fn sample(&mut self, _: &mut Processes, cx: &mut Context) {
        let due = self
            .writers
            .iter_mut()
            .filter(|it| it.1.review_at <= cx.now);
        due.take(REVIEWS_A_TICK)
            .for_each(|(&pid, it)| it.review(pid, cx.now));
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        if stage == Stage::Registered {
            self.writers.entry(process.pid).or_default().since = cx.now;
        } else if stage == Stage::Crashing {
            self.writers
                .entry(process.pid)
                .or_default()
                .review(process.pid, cx.now);
        } else if stage == Stage::Exiting
            && let Some(mut writer) = self.writers.remove(&process.pid)
            && process.has_failed
        {
            writer.review(process.pid, cx.now);
            let written = writer.written.into_iter().map(|it| (it, true));
            let folders = written.chain(writer.working.map(|it| (it, false)));
            self.worker.submit((process.id, folders.collect()));
        }
    }

    fn handle(&mut self, event: &mut Event, _: &mut Processes, cx: &mut Context) {
        while let Event::Flush = event
            && let Some(found) = self.worker.take(Duration::ZERO)
        {
            found.map(|it| cx.log(NodeEvent::NoRoom(it)));
        }
    }

    fn has_pending_work(&self) -> bool {
        self.worker.is_busy() && !self.worker.is_stuck()
    }
}
