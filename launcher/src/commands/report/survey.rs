//! Judges the jobs of a log root, with one at a time in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use fabwrap_diagnose::{Job, Logs, judge};
use fabwrap_report::value::survey::Survey;
use fabwrap_store::folder::{self, open_run};
use fabwrap_store::log_root::{self, Listing};

use super::sacct::Users;
use crate::references::{self, References};

/// The folders of one launch.
pub struct Launch {
    user: u32,
    folders: Vec<PathBuf>,
    /// Since its logs were last written.
    age: Duration,
}

/// `None` unless one of `paths` is a log root. The others then count as jobs in it.
pub fn list(paths: &[PathBuf]) -> Option<Listing> {
    let (mut all, mut has_root) = (Listing::default(), false);
    for path in paths {
        let listing = (!log_root::is_job_folder(path)).then(|| log_root::list(path));
        let is_root = |it: &Listing| {
            !it.folders.is_empty() || !it.unreadable.is_empty() || folder::is_shared_root(path)
        };
        match listing {
            Some(Ok(listing)) if is_root(&listing) => {
                has_root = true;
                all.folders.extend(listing.folders);
                all.unreadable.extend(listing.unreadable);
                all.is_of_all_users |= listing.is_of_all_users;
            }
            _ => all.folders.push(path.clone()),
        }
    }
    has_root.then_some(all)
}

/// The users whose records, if they have any, are in `listing`.
pub fn users(listing: &Listing) -> Users {
    let mut owners = BTreeSet::from_iter(listing.folders.iter().map(|it| owner(it)));
    if owners.is_empty() {
        owners.insert(nix::unistd::geteuid().as_raw());
    }
    Users {
        only: (!listing.is_of_all_users).then_some(owners),
        closed: listing.unreadable.iter().map(|it| owner(&it.0)).collect(),
    }
}

fn owner(folder: &Path) -> u32 {
    folder.metadata().map_or(0, |it| it.uid())
}

/// The launches that last wrote to their logs within `since`, and those of the equal period before.
pub fn periods(folders: Vec<PathBuf>, since: Option<Duration>) -> (Vec<Launch>, Vec<Launch>) {
    let since = since.unwrap_or(Duration::MAX);
    let aged = folders.into_iter().map(|folder| {
        let age = log_root::last_written(&folder).and_then(|at| at.elapsed().ok());
        (folder, age.unwrap_or_default())
    });
    let launches = launches(aged.filter(|(_, age)| *age <= since.saturating_mul(2)));
    launches.into_iter().partition(|it| it.age <= since)
}

pub fn take(launches: Vec<Launch>, given: &References) -> Result<Survey> {
    // Each job is judged as it was while it ran, unless a flag says otherwise.
    let flags = References {
        profile: given.profile.clone().filter(|_| given.is_profile_flag),
        baseline: given.baseline.clone().filter(|_| given.is_baseline_flag),
        ..*given
    };
    let mut survey = Survey::default();
    for launch in launches {
        let mut joined: Option<(PathBuf, Logs)> = None;
        for folder in launch.folders {
            match (open_run(&folder), &mut joined) {
                (Ok(logs), Some((_, known))) => known.join(logs),
                (Ok(logs), None) => joined = Some((folder, logs)),
                (Err(error), _) => survey
                    .unreadable
                    .push((folder, error.root_cause().to_string())),
            }
        }
        let Some((folder, mut logs)) = joined else {
            continue;
        };
        references::for_report(&flags, [&mut logs])?;
        let job = Job::new(&logs);
        survey.add(folder, &job, &judge(&job), launch.user);
    }
    Ok(survey)
}

/// A job key may recur, but not in the folders of one user at one time.
fn launches(folders: impl Iterator<Item = (PathBuf, Duration)>) -> Vec<Launch> {
    let (mut launches, mut places) = (Vec::new(), BTreeMap::new());
    for (folder, age) in folders {
        let user = owner(&folder);
        let id = log_root::logs(&folder).find_map(|log| folder::launch_id(&log));
        let next = launches.len();
        let place = id.map_or(next, |id| *places.entry((user, id)).or_insert(next));
        if place == next {
            let folders = Vec::new();
            launches.push(Launch { user, folders, age });
        }
        let launch = &mut launches[place];
        launch.folders.push(folder);
        launch.age = launch.age.min(age);
    }
    launches
}
