//! The hosts to exclude from a rerun.

use std::collections::BTreeSet;

use fabwrap_diagnose::{Avoid, Diagnosis, text};

use super::survey::Survey;

/// A host of a log root is judged by this many of its latest jobs, so that a new fault soon shows
/// however well it did before, and a repaired one is forgotten.
const LATEST: usize = 6;
/// It is listed if it was at fault in one of this many, or more often.
const ONE_IN: usize = 3;

pub struct Exclusion {
    hosts: BTreeSet<String>,
    /// A job chooses its host's name, and a script hands the list to Slurm.
    pub unfit_names: BTreeSet<String>,
}

impl Exclusion {
    pub fn of_runs(runs: &[Diagnosis]) -> Self {
        let all = runs.iter();
        let all = all.flat_map(|it| Avoid::after(it.model.job, &it.findings));
        Self::new(all.map(|it| it.host().into()))
    }

    pub fn of_log_root(survey: &Survey) -> Self {
        // In how many of its latest jobs it was at fault, if that is often.
        let faulty_jobs = |host: &String| {
            let history = survey.history(host);
            let latest = &history[history.len().saturating_sub(LATEST)..];
            let was_at_fault = |&&job: &&usize| {
                let mut avoided = survey.jobs[job].avoid.iter();
                avoided.any(|it| it.hosts().contains(host))
            };
            let faulty_jobs = latest.iter().filter(was_at_fault).count();
            (faulty_jobs * ONE_IN >= latest.len()).then_some(faulty_jobs)
        };
        let all = BTreeSet::from_iter(survey.jobs.iter().flat_map(|it| &it.avoid));
        // Of a pair, the end that also fails with others; of equals, the one that the fix names.
        Self::new(all.into_iter().filter_map(|avoid| {
            let ends = avoid.hosts().iter();
            let (_, host) = ends.filter_map(|it| Some((faulty_jobs(it)?, it))).max()?;
            Some(host.clone())
        }))
    }

    fn new(names: impl Iterator<Item = String>) -> Self {
        let (hosts, unfit_names) = names.partition(|it| text::is_host_name(it));
        Self { hosts, unfit_names }
    }

    /// One Slurm host list on a line, or nothing at all.
    pub fn line(&self) -> String {
        match text::host_list(self.hosts.iter().map(String::as_str)) {
            none if none.is_empty() => none,
            list => list + "\n",
        }
    }
}
