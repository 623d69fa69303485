//! Loads what a job is compared with: a profile, and an earlier good run.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fabwrap_diagnose::references::baseline::summary;
use fabwrap_diagnose::{Job, Logs};
use fabwrap_node::timeout;
use fabwrap_record::log::JobEvent;
use fabwrap_record::log::references::Baseline;
use fabwrap_store::folder::open_run;

use crate::output::say;
use crate::profiles;

/// How long a job may be kept waiting for each.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args, Clone)]
pub struct References {
    /// Known-good settings to compare the job with, or none
    #[arg(long, env = "FABWRAP_PROFILE", value_name = "NAME|FILE")]
    pub profile: Option<OsString>,
    /// An earlier good run to compare the job with, or none
    #[arg(long, env = "FABWRAP_BASELINE", value_name = "DIR")]
    pub baseline: Option<OsString>,
    /// Given on the command line, and not by a variable or a file.
    #[arg(skip)]
    pub is_profile_flag: bool,
    #[arg(skip)]
    pub is_baseline_flag: bool,
}

/// For the job's log. One that cannot be loaded gives a warning, and the job still runs.
pub fn for_job(options: &References, warns: bool) -> Vec<JobEvent> {
    let mut events = Vec::new();
    if let Some(word) = &options.profile {
        let profile = in_time("profile", word, profiles::load, warns);
        events.extend(profile.map(|profile| JobEvent::Profile(Box::new(profile))));
    }
    if let Some(folder) = &options.baseline {
        let baseline = in_time("baseline", folder, baseline, warns);
        events.extend(baseline.map(|baseline| JobEvent::Baseline(Box::new(baseline))));
    }
    events
}

fn in_time<T: Send + 'static>(
    what: &str,
    word: &OsStr,
    load: fn(&OsStr) -> Result<T>,
    warns: bool,
) -> Option<T> {
    let own = word.to_owned();
    let loaded = timeout::within(TIMEOUT, move || load(&own));
    let loaded = loaded.with_context(|| format!("{} could not be read in time", word.display()));
    let warn = |error| warns.then(|| say(&format!("the job runs without its {what}: {error:#}")));
    loaded.and_then(|loaded| loaded).map_err(warn).ok()
}

/// A flag replaces what a folder keeps. A variable or a config file only fills in, and may be broken.
pub fn for_report<'l>(
    options: &References,
    runs: impl IntoIterator<Item = &'l mut Logs>,
) -> Result<()> {
    let (profiles, baselines) = runs
        .into_iter()
        .map(|logs| (&mut logs.profile, &mut logs.baseline))
        .unzip();
    fill(
        profiles,
        options.profile.as_deref(),
        options.is_profile_flag,
        profiles::load,
    )?;
    fill(
        baselines,
        options.baseline.as_deref(),
        options.is_baseline_flag,
        baseline,
    )
}

fn fill<T: Clone>(
    mut slots: Vec<&mut Option<T>>,
    word: Option<&OsStr>,
    is_flag: bool,
    load: fn(&OsStr) -> Result<T>,
) -> Result<()> {
    slots.retain(|slot| is_flag || slot.is_none());
    match word.filter(|_| !slots.is_empty()).map(load) {
        Some(Ok(loaded)) => slots
            .into_iter()
            .for_each(|slot| *slot = Some(loaded.clone())),
        Some(Err(error)) if is_flag => return Err(error),
        Some(Err(error)) => say(&format!("the report is made without it: {error:#}")),
        None => {}
    }
    Ok(())
}

fn baseline(folder: &OsStr) -> Result<Baseline> {
    if profiles::is_none(folder) {
        return Ok(Baseline::default());
    }
    let logs = open_run(Path::new(folder))?;
    let job = Job::new(&logs);
    if job.ranks.is_empty() {
        bail!("no rank was seen in {}", folder.display());
    }
    Ok(summary(&folder.to_string_lossy(), &job))
}
