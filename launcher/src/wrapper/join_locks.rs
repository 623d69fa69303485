//! Keeps jobs that have the same key out of each other's folder.
//!
//! A lock is a file in the folder that only one process of a job can want, such as its rank's. A
//! process that finds its lock taken belongs to another job.

use std::env;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use fabwrap_node::host;
use fabwrap_node::variables::number;
use fabwrap_record::log::Launcher;
use fabwrap_record::numbering::SCHEMES;
use fabwrap_store::folder::{self, LOCK_PREFIX};

use super::job_folder::is_first_to_create;
use super::job_key::JobKey;

/// Holds the size of the creator's job and, after a comma, `1` if the creator may end it.
const CREATOR: &str = "maker";

pub struct JoinLocks {
    /// Not taken under `exec`. A job has at most one other wrapper for each host and task.
    host: Option<String>,
    /// Enforced only if this process or the folder's creator may end the job. Otherwise a restarted
    /// rank should join its peers.
    rank: Option<String>,
    size: String,
    may_end_job: bool,
}

/// The number and the size that the innermost launcher has given this process.
pub fn rank() -> Option<(u32, Option<u32>)> {
    let is_set = |name| env::var_os(name).is_some();
    let mut schemes = SCHEMES.iter().filter(|it| it.requires.is_none_or(is_set));
    schemes.find_map(|it| Some((number(it.rank)?, it.sizes.iter().copied().find_map(number))))
}

impl JoinLocks {
    pub fn new(kind: Launcher, key: &JobKey, may_end_job: bool) -> Self {
        let task = env::var("SLURM_PROCID").unwrap_or_default();
        let host = [host::name(), task]
            .map(|it| folder::file_name(&it))
            .join("-");
        let starts_all_ranks =
            !matches!(kind, Launcher::Exec | Launcher::Torchrun | Launcher::Other);
        let lock = match rank() {
            _ if starts_all_ranks => "rank.0".into(),
            // A step of one task may start one node's share of a larger job.
            None | Some((_, Some(1))) => format!("node.{host}"),
            Some((number, _)) => format!("rank.{number}"),
        };
        let size = rank().and_then(|(_, size)| size);
        Self {
            host: (kind != Launcher::Exec).then_some(host),
            rank: (!key.is_unique).then_some(lock),
            size: size.map(|size| size.to_string()).unwrap_or_default(),
            may_end_job,
        }
    }

    /// False if `job_folder` holds another job.
    pub fn take(&self, job_folder: &Path, is_creator: bool) -> Result<bool> {
        let path = |lock: &str| job_folder.join(format!("{LOCK_PREFIX}{lock}"));
        if let Some(lock) = &self.rank {
            if is_creator {
                let text = format!("{},{}", self.size, u8::from(self.may_end_job));
                folder::create_log(&path(CREATOR))?.write_all(text.as_bytes())?;
            }
            let creator = host::read(path(CREATOR)).unwrap_or_default();
            let (size, creator_may_end) = creator.split_once(',').unwrap_or((&self.size, ""));
            let fits = size == self.size && is_first_to_create(&path(lock))?;
            if !fits && (self.may_end_job || creator_may_end == "1") {
                return Ok(false);
            }
        }
        let host = self.host.as_ref();
        host.map_or(Ok(true), |lock| is_first_to_create(&path(lock)))
    }
}
