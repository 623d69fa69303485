//! Makes or joins a launch's folder, and never takes that of another launch.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use fabwrap_record::log::{JOB_LOG, NODES, REQUESTS};
use fabwrap_record::numbering;
use fabwrap_store::folder;

use super::job_key::JobKey;
use super::join_locks::JoinLocks;
use super::options::FolderOptions;
use super::ownership;
use crate::output::say;

/// How long the creator of a folder may take to write its first line.
const FIRST_LINE_TIMEOUT: Duration = Duration::from_secs(5);
const ATTEMPTS: u32 = 10_000;

/// How several processes agree on one folder.
pub struct Sharing {
    pub key: JobKey,
    pub locks: JoinLocks,
}

pub struct JobFolder {
    pub path: PathBuf,
    pub id: String,
    /// Whether this process has made it, and so is to write the job's log.
    pub is_own: bool,
}

pub fn claim(options: &FolderOptions, sharing: Option<&Sharing>) -> Result<JobFolder> {
    let id = ownership::new_token();
    let name = sharing.map_or_else(|| dated_name(&id), |it| it.key.folder_name());
    let wanted = options
        .dir
        .clone()
        .unwrap_or_else(|| folder::own_part(&options.log_root).join(name));
    let wanted = std::path::absolute(wanted)?;
    claim_near(&wanted, id, sharing)
        .with_context(|| format!("cannot make the job folder {}", wanted.display()))
}

/// Sorts by time, which is UTC.
fn dated_name(id: &str) -> String {
    let time = humantime::format_rfc3339_seconds(SystemTime::now())
        .to_string()
        .replace(['-', ':'], "");
    let job = env::var(numbering::SLURM_JOB).map(|job| format!("-job{}", folder::file_name(&job)));
    format!("{time}{}-{}", job.unwrap_or_default(), &id[..6])
}

/// Takes `wanted` or, if it holds another job, a numbered folder beside it.
fn claim_near(wanted: &Path, random_id: String, sharing: Option<&Sharing>) -> Result<JobFolder> {
    folder::make_private(wanted)?;
    let wanted = wanted.canonicalize()?;
    if fs::read_dir(&wanted)?.next().is_none() {
        folder::adopt(&wanted);
    }
    for number in 1..=ATTEMPTS + 1 {
        let path: PathBuf = match number {
            1 => wanted.clone(),
            _ => OsString::from_iter([wanted.as_os_str(), format!("-{number}").as_ref()]).into(),
        };
        let id = sharing.map_or_else(|| random_id.clone(), |it| it.key.id(number));
        folder::make_private(&path)?;
        let is_own = is_first_to_create(&path.join(JOB_LOG))?;
        if !is_own && (sharing.is_none() || launch_in(&path).as_ref() != Some(&id)) {
            continue;
        }
        // The creator takes its locks before it writes the line that lets the others in.
        if let Some(sharing) = sharing
            && !sharing.locks.take(&path, is_own)?
            && !is_own
        {
            continue;
        }
        if is_own {
            folder::create_log(&path.join(REQUESTS))?;
            folder::make_private(&path.join(NODES))?;
            if path != wanted {
                say(&format!(
                    "{} holds another job, so this one goes to {}",
                    wanted.display(),
                    path.display()
                ));
            }
        }
        return Ok(JobFolder { path, id, is_own });
    }
    bail!("it and {ATTEMPTS} folders beside it hold other jobs")
}

pub fn is_first_to_create(path: &Path) -> Result<bool> {
    match folder::create_log(path) {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// The id in a job's log, which its creator may be just about to write.
fn launch_in(folder: &Path) -> Option<String> {
    let log = folder.join(JOB_LOG);
    let is_old = || {
        let age = fs::metadata(&log)
            .and_then(|it| it.modified())
            .ok()?
            .elapsed()
            .ok()?;
        Some(age > 12 * FIRST_LINE_TIMEOUT)
    };
    let began = Instant::now();
    loop {
        let id = folder::launch(folder).map(|launch| launch.id);
        if id.is_some() || began.elapsed() > FIRST_LINE_TIMEOUT || is_old() == Some(true) {
            return id;
        }
        thread::sleep(Duration::from_millis(20));
    }
}
