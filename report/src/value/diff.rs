//! What has changed from a good run to another.

use std::path::Path;

use fabwrap_diagnose::model::Model;
use fabwrap_diagnose::{Diagnosis, Job, diff};
use schemars::JsonSchema;
use serde::Serialize;

use super::Report;
use super::SCHEMA;
use super::finding::Finding;
use super::launch::Launch;
use super::verdict::JobSummary;

/// The speeds of two healthy runs differ by less.
const SIGNIFICANT_RATIO: f64 = 1.3;

/// `fabwrap diff`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "diff")]
pub struct Diff<'a> {
    #[schemars(extend("const" = SCHEMA))]
    schema: u32,
    pub good: ComparedRun<'a>,
    pub bad: ComparedRun<'a>,
    /// Of the bad run, with the good one as its baseline.
    pub findings: Vec<Finding>,
    pub hosts: HostChanges<'a>,
    pub changes: Vec<Change<'a>>,
    /// For each direction between two hosts that both runs have timed, the slowest first.
    pub speeds: Vec<SpeedChange<'a>>,
}

#[derive(Serialize, JsonSchema)]
pub struct ComparedRun<'a> {
    pub folder: String,
    job: Launch<'a>,
    ranks: usize,
    unobserved: Vec<String>,
    /// The median step, or null if the run has no rhythm.
    pub step_milliseconds: Option<f64>,
    #[serde(skip)]
    pub job_summary: JobSummary,
}

#[derive(Serialize, JsonSchema)]
pub struct HostChanges<'a> {
    pub gone: &'a [String],
    pub new: &'a [String],
}

/// In `before` and `after`, null is unset.
#[derive(Serialize, JsonSchema)]
pub struct Change<'a> {
    /// `nodes`, `ports`, `limits`, `settings` or `libraries`.
    pub area: &'static str,
    name: &'a str,
    hosts: &'a [String],
    before: &'a [Option<String>],
    after: Vec<Option<&'a String>>,
    #[serde(skip)]
    pub words: &'a str,
}

/// In picoseconds a byte.
#[derive(Serialize, JsonSchema)]
pub struct SpeedChange<'a> {
    from: &'a str,
    to: &'a str,
    size: u64,
    /// The upper bound.
    before: u64,
    /// Both bounds.
    after: [u64; 2],
    /// Only if it is more than chance.
    #[serde(skip)]
    pub words: Option<&'a str>,
}

impl<'a> Diff<'a> {
    /// The good run comes first.
    pub fn new(runs: [(&Path, &'a Job<'a>); 2], diff: &'a diff::Diff) -> Self {
        let [good, bad] = runs.map(|(folder, job)| {
            let (model, findings) = (Model::new(job), Vec::new());
            let diagnosis = Diagnosis { model, findings };
            let report = Report::new(&diagnosis);
            let job_summary = report.job_summary();
            ComparedRun {
                folder: folder.to_string_lossy().into(),
                ranks: job.ranks.len(),
                job: Launch::new(job),
                unobserved: job_summary.not_seen.clone(),
                step_milliseconds: report.time.step_milliseconds,
                job_summary,
            }
        });
        let changes = diff.changes.iter().map(|it| Change {
            area: it.area,
            name: &it.name,
            hosts: &it.hosts,
            before: &it.before,
            after: match &it.after[..] {
                [] => vec![None],
                values => values.iter().map(Some).collect(),
            },
            words: &it.words,
        });
        let speeds = diff.speeds.iter().map(|it| {
            let [before, at_least, at_most] = [it.before, it.now[0], it.now[1]].map(|it| it as f64);
            let is_significant =
                at_least >= before * SIGNIFICANT_RATIO || at_most * SIGNIFICANT_RATIO <= before;
            SpeedChange {
                from: &it.hosts[0],
                to: &it.hosts[1],
                size: it.size,
                before: it.before,
                after: it.now,
                words: is_significant.then_some(&it.words),
            }
        });
        Self {
            schema: SCHEMA,
            good,
            bad,
            findings: Finding::all(runs[1].1, &diff.findings),
            hosts: HostChanges {
                gone: &diff.hosts_gone,
                new: &diff.hosts_new,
            },
            changes: changes.collect(),
            speeds: speeds.collect(),
        }
    }
}
