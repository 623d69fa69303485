//! What can be said of a job as a whole, and how much of it was seen.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fabwrap_diagnose::Level;
use fabwrap_diagnose::model::Model;
use fabwrap_diagnose::model::attached::without_progress;
use fabwrap_diagnose::model::coverage::{Gap, coverage};
use fabwrap_diagnose::model::idleness::stood_still;
use fabwrap_diagnose::text::{self, count};
use fabwrap_record::log::Status;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::Report;
use super::finding::Finding;
use super::launch::command_line;
use super::rank::with_idle;
use super::time::Shares;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Headline {
    Faults {
        causes: usize,
        suspects: usize,
    },
    NoRanks,
    /// This and `StoodStill` apply only if no finding is above a note.
    Failed,
    StoodStill(Duration),
    /// `fabwrap attach` cannot tell whether it stands still.
    NoProgressSeen(Duration),
    NoFault,
}

#[derive(Serialize, JsonSchema)]
pub struct Coverage {
    /// Null if a launcher did not say.
    pub ranks_expected: Option<u64>,
    pub ranks_seen: usize,
    /// What was not seen, and so is not known to be healthy.
    #[serde(serialize_with = "as_texts")]
    #[schemars(with = "Vec<String>")]
    pub unobserved: Vec<Gap>,
}

/// A job in a few lines. It owns its data, so it can outlive the job's logs.
#[derive(Clone, Serialize)]
pub struct JobSummary {
    pub command: Option<String>,
    pub outcome: String,
    pub attempts: Vec<String>,
    pub profile: Option<String>,
    pub baseline: Option<String>,
    /// As in `4 of 4 ranks on 4 hosts, 12 RDMA pairs`.
    pub seen: String,
    pub not_seen: Vec<String>,
    pub time: Vec<String>,
    /// The only line on time that the brief verdict shows.
    pub shares: Option<String>,
}

impl Headline {
    pub(super) fn new(model: &Model, findings: &[Finding]) -> Self {
        let job = model.job;
        let number = |level| findings.iter().filter(|it| it.level == level).count();
        let (causes, suspects) = (number(Level::Cause), number(Level::Suspect));
        let mut statuses = job.ranks.iter().filter_map(|rank| rank.exit()?.1.status);
        if causes + suspects > 0 {
            Self::Faults { causes, suspects }
        } else if job.ranks.is_empty() {
            Self::NoRanks
        } else if job.succeeded() {
            Self::NoFault
        } else if job.exit.is_some() || statuses.any(|it| it != Status::Code(0)) {
            Self::Failed
        } else if job.is_attached() {
            without_progress(model).map_or(Self::NoFault, |it| Self::NoProgressSeen(it.0))
        } else {
            let still = stood_still(job, &job.ranks).filter(|&it| it >= job.thresholds.stall);
            still.map_or(Self::NoFault, Self::StoodStill)
        }
    }
}

impl fmt::Display for Headline {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Faults { causes, suspects } => {
                let both = [(causes, "cause"), (suspects, "suspect")].into_iter();
                let found = both.filter(|it| it.0 > 0).map(|it| count(it.0, it.1));
                write!(out, "found {}", Vec::from_iter(found).join(" and "))
            }
            Self::NoRanks => write!(out, "no verdict: no rank was seen"),
            Self::Failed => write!(out, "the job failed, and no cause was found"),
            Self::StoodStill(time) => {
                let time = text::duration(time);
                write!(
                    out,
                    "no rank has made progress for {time}, and no cause was found"
                )
            }
            Self::NoProgressSeen(time) => {
                let time = text::duration(time);
                write!(
                    out,
                    "no progress was seen for {time}, but the job may be making progress that attach cannot see"
                )
            }
            Self::NoFault => write!(out, "no fault found in what was observed"),
        }
    }
}

fn as_texts<S: Serializer>(gaps: &[Gap], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(gaps.iter().map(|gap| &gap.words))
}

impl Coverage {
    pub(super) fn new(model: &Model) -> Self {
        let coverage = coverage(model);
        Self {
            ranks_expected: coverage.ranks_expected,
            ranks_seen: coverage.ranks_seen,
            unobserved: coverage.gaps,
        }
    }
}

impl Report<'_> {
    pub fn job_summary(&self) -> JobSummary {
        let (job, coverage) = (&self.job, &self.coverage);
        let seen = text::thousands(coverage.ranks_seen as u64);
        let ranks = match coverage.ranks_expected {
            Some(expected) => format!("{seen} of {}", count(expected, "rank")),
            None => count(coverage.ranks_seen, "rank"),
        };
        let mut pairs = BTreeMap::from([("RDMA", 0)]);
        (self.pairs.iter()).for_each(|it| *pairs.entry(it.transport_name()).or_default() += 1);
        let pairs = pairs.into_iter().map(|(name, number): (_, usize)| {
            count(number, &format!("{} pair", name.replace(' ', "-")))
        });
        let ranks = format!("{ranks} on {}", count(job.hosts.len(), "host"));
        let seen = [ranks].into_iter().chain(pairs).join(", ");
        let gaps = coverage.unobserved.iter().map(|gap| gap.words.clone());
        JobSummary {
            command: job.started.map(|_| command_line(job.command)),
            outcome: job.outcome.clone(),
            attempts: self.attempts(),
            profile: job.profile.map(Into::into),
            baseline: job.baseline.map(Into::into),
            seen,
            not_seen: gaps.collect(),
            time: self.time.lines.clone(),
            shares: self.time.shares.map(Shares::words),
        }
    }

    /// Where the ranks were, if the job is in trouble that no finding explains.
    pub fn unexplained(&self) -> Vec<String> {
        if let Headline::NoProgressSeen(_) = self.headline {
            return without_progress(self.model).unwrap_or_default().1;
        }
        if !matches!(self.headline, Headline::Failed | Headline::StoodStill(_)) {
            return Vec::new();
        }
        Vec::from_iter(self.rank_groups().iter().map(|group| {
            let place = self.placed(group.ranks.iter().map(|it| it.id));
            let doing = with_idle(&group.ranks[0].doing, group.idle());
            format!("{place}: {doing}")
        }))
    }
}
