//! Asks the agents for a dump and tells when they have answered.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use fabwrap_diagnose::job::{Member, RankId};
use fabwrap_diagnose::model::coverage::is_running;
use fabwrap_diagnose::model::launch::pending_launchers;
use fabwrap_diagnose::{Job, Logs};
use fabwrap_node::clock;
use fabwrap_record::log::{DumpReason, ProcessId, REQUESTS, Request};

use crate::folder;

/// An agent looks for requests once a second, and gives its stacks ten.
pub const TIMEOUT: Duration = Duration::from_secs(15);

pub struct PendingDump {
    pub id: String,
    /// Node logs' names.
    awaited: BTreeSet<String>,
    asked: Instant,
}

impl PendingDump {
    /// Of the ranks in `only`, or else of all, and of the launchers that have yet to start theirs.
    pub fn request(
        job_folder: &Path,
        job: &Job,
        reason: DumpReason,
        only: Option<&BTreeSet<RankId>>,
    ) -> io::Result<Self> {
        let is_wanted = |rank: &&Member| {
            is_running(job, rank) && only.is_none_or(|only| only.contains(&rank.id))
        };
        let mut wanted = BTreeMap::<String, Vec<ProcessId>>::new();
        let ranks = job
            .ranks
            .iter()
            .filter(is_wanted)
            .map(|it| (it.node, it.process));
        let launchers = pending_launchers(job).filter(|_| only.is_none());
        for (node, process) in ranks.chain(launchers.map(|it| (it.node, it.process))) {
            wanted
                .entry(node.name.into())
                .or_default()
                .push(process.record.id);
        }
        let id = format!("{}-{}", clock::now(), std::process::id());
        let awaited = wanted.keys().cloned().collect();
        let request = Request::Dump {
            id: id.clone(),
            reason,
            only: Some(wanted),
        };
        folder::append(&job_folder.join(REQUESTS), request)?;
        Ok(Self {
            id,
            awaited,
            asked: Instant::now(),
        })
    }

    pub fn is_over(&self, logs: &Logs) -> bool {
        let has_answered = |name| {
            logs.nodes.get(name).is_none_or(|node| {
                node.ended || node.dumps.iter().any(|(_, dump)| dump.id == self.id)
            })
        };
        self.asked.elapsed() > TIMEOUT || self.awaited.iter().all(has_answered)
    }
}
