//! The jobs that Slurm has run and that left no record in a log root.

use std::collections::BTreeSet;

use fabwrap_diagnose::text::{count, thousands};
use schemars::JsonSchema;
use serde::Serialize;

use super::survey::Survey;

const MOST_IDS: usize = 100;

/// What Slurm's accounting says of a period.
pub struct Accounting {
    /// Those that got nodes, by ascending id.
    pub jobs: Vec<SlurmJob>,
    pub is_of_all_users: bool,
}

/// A task of an array is one job. So are all the parts of a heterogeneous job, and all the runs of a
/// requeued one.
#[derive(Default)]
pub struct SlurmJob {
    /// What `SLURM_JOB_ID` may be in it.
    pub ids: BTreeSet<u64>,
    /// Other than its batch script.
    pub has_steps: bool,
    /// Its user's folders could be read, so a record of it would have been found.
    pub is_visible: bool,
}

/// Slurm's jobs of the period, by `sacct`. The counts are null if it did not tell.
#[derive(Default, Serialize, JsonSchema)]
pub struct Unrecorded {
    /// Those that ran, of the users whose folders could be read.
    pub jobs: Option<usize>,
    pub unrecorded: Option<usize>,
    /// Of the unrecorded, those that ran no `srun` step, which a task prolog cannot see.
    pub without_steps: Option<usize>,
    /// The latest 100 of the other unrecorded ones.
    pub ids: Vec<String>,
    /// Recorded jobs that `sacct` does not list. It may then hide others too.
    pub not_listed: Option<usize>,
    pub all_users: Option<bool>,
    /// Why the counts are null.
    pub unknown: Option<String>,
}

impl Unrecorded {
    /// A job that lasted into the period may have written its last log line in the one `before`.
    pub(super) fn new(
        accounting: Result<Accounting, String>,
        survey: &Survey,
        before: Option<&Survey>,
    ) -> Self {
        let unknown = |reason| Self {
            unknown: Some(reason),
            ..Self::default()
        };
        let accounting = match accounting {
            Ok(accounting) => accounting,
            Err(reason) => return unknown(reason),
        };
        let listed = BTreeSet::from_iter(accounting.jobs.iter().flat_map(|it| &it.ids).copied());
        let not_listed = survey.slurm_ids.difference(&listed).count();
        if not_listed > 0 && not_listed == survey.slurm_ids.len() {
            let reason = "sacct lists none of the recorded jobs: they are another cluster's, or PrivateData hides them";
            return unknown(reason.into());
        }

        let jobs = || accounting.jobs.iter().filter(|it| it.is_visible);
        let surveys = || [survey].into_iter().chain(before);
        let missing = jobs().filter(|job| surveys().all(|it| it.slurm_ids.is_disjoint(&job.ids)));
        let (with_steps, without): (Vec<_>, Vec<_>) = missing.partition(|it| it.has_steps);
        let latest = with_steps.iter().rev().filter_map(|it| it.ids.first());
        Self {
            jobs: Some(jobs().count()),
            unrecorded: Some(with_steps.len() + without.len()),
            without_steps: Some(without.len()),
            ids: latest.take(MOST_IDS).map(u64::to_string).collect(),
            not_listed: Some(not_listed),
            all_users: Some(accounting.is_of_all_users),
            unknown: None,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let (Some(jobs), Some(unrecorded)) = (self.jobs, self.unrecorded) else {
            let reason = self.unknown.as_deref().unwrap_or_default();
            return vec![format!("how many jobs left no record is unknown: {reason}")];
        };
        let (some, all) = (thousands(unrecorded as u64), count(jobs, "job"));
        let mut first = format!("{some} of {all} left no record");
        if let Some(without @ 1..) = self.without_steps {
            first += &format!("; {} of them ran no srun step", thousands(without as u64));
        }
        let mut lines = vec![first];
        if self.all_users == Some(false) {
            lines.push("counted only for the users whose folders were read".into());
        }
        if let Some(hidden @ 1..) = self.not_listed {
            let hidden = count(hidden, "recorded job");
            lines.push(format!("there may be more: sacct does not list {hidden}"));
        }
        lines
    }
}
