//! Finds the job that a command is about when no folder is named.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fabwrap_diagnose::text;
use fabwrap_record::log::{JOB_LOG, Line, Time};
use serde::de::IgnoredAny;

use super::copies::first_line;
use crate::say;

#[derive(clap::Args)]
pub struct Latest {
    /// Where to look for your latest job if no folder is named
    #[arg(
        long,
        env = "FABWRAP_LOG_ROOT",
        value_name = "DIR",
        default_value = crate::cli::LOG_ROOT
    )]
    log_root: PathBuf,
}

impl Latest {
    pub fn unless(&self, named: Option<PathBuf>) -> Result<PathBuf> {
        named.map_or_else(|| self.find(), Ok)
    }

    pub fn fill(&self, named: &mut Vec<PathBuf>) -> Result<()> {
        if named.is_empty() {
            named.push(self.find()?);
        }
        Ok(())
    }

    /// This user's job that started last. It says which that is.
    fn find(&self) -> Result<PathBuf> {
        const ADVICE: &str = "name a job folder, or give --log-root";
        let root = self.log_root.display();
        let entries = fs::read_dir(super::own_part(&self.log_root))
            .with_context(|| format!("{ADVICE}: cannot look for the latest job in {root}"))?;
        let folders = entries.flatten().map(|entry| entry.path());
        let (started, folder) = folders
            .filter_map(|folder| Some((own_start(&folder)?, folder)))
            .max()
            .with_context(|| format!("{root} holds no job of yours; {ADVICE}"))?;
        say(&format!(
            "your latest job, started {} ago: {}",
            text::duration(Time::now().since(started)),
            text::quoted(&folder.to_string_lossy())
        ));
        Ok(folder)
    }
}

/// Names do not tell, since a launcher's key may give them, and a copy has new file times.
fn own_start(folder: &Path) -> Option<Time> {
    // In a shared root, another user may plant a link to a folder of ours.
    let entry = fs::symlink_metadata(folder).ok()?;
    if entry.uid() != nix::unistd::geteuid().as_raw() {
        return None;
    }
    let log = folder.join(JOB_LOG);
    let written = log.metadata().ok()?.mtime().try_into().unwrap_or(0u64);
    let line = first_line(&log)?;
    // A job that has only just begun, or whose log is damaged, must not give way to an older one.
    let launch = serde_json::from_slice::<Line<IgnoredAny>>(&line);
    Some(launch.map_or(Time(written.saturating_mul(1000)), |line| line.at))
}
