//! Writes the probe's log as results come, so that a run that is cut short keeps what it has.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fabwrap_diagnose::probe::{ProbeLog, RailLog};
use fabwrap_node::{clock, host};
use fabwrap_record::log::probe::{PROBE_SUFFIX, ProbeEvent};
use fabwrap_record::log::{Line, NODES};
use fabwrap_store::folder;

use super::say;

pub struct Journal {
    path: PathBuf,
    pub name: String,
    pub log: ProbeLog,
    pub failure: Option<io::Error>,
}

impl Journal {
    pub fn create(job_folder: &Path) -> Result<Self> {
        let (host, pid) = (host::name(), std::process::id());
        let name = folder::log_name(&host, clock::now(), pid, PROBE_SUFFIX);
        let path = job_folder.join(NODES).join(&name);
        folder::create_log(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self {
            path,
            name,
            log: ProbeLog::default(),
            failure: None,
        })
    }

    pub fn add(&mut self, event: ProbeEvent) {
        if let Err(error) = folder::append(&self.path, &event) {
            self.failure = Some(error);
        }
        let at = clock::now();
        self.log.add(Line { at, event });
    }

    pub fn skip(&mut self, what: String) {
        say(&what);
        self.add(ProbeEvent::Skipped(what));
    }

    /// The rail that is being tested.
    pub fn rail(&self) -> &RailLog {
        self.log.rails.last().expect("a rail is announced first")
    }
}
