//! Node-hours: those that jobs ran, and those of the steps that a finding stopped.
//!
//! Checkpoints are not seen, so all of such a step counts. A job that was only slow counts nothing,
//! since its proper speed is not known.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_diagnose::job::{Member, Step};
use fabwrap_diagnose::{Finding, Job, text};
use fabwrap_record::log::Time;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::survey::Survey;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    pub from: Time,
    pub until: Time,
}

/// A step that a finding stopped.
pub(super) struct Stoppage {
    rule: &'static str,
    domain: &'static str,
    hosts: Vec<String>,
    span: Span,
    /// When the fault began.
    since: Time,
}

/// What the steps that one rule's findings stopped had used.
#[derive(Default, Serialize, JsonSchema)]
pub struct Loss {
    pub rule: &'static str,
    pub domain: &'static str,
    pub jobs: usize,
    /// From each step's start, as if it had saved no checkpoint.
    pub node_hours: f64,
    /// The part of those after the fault began.
    pub node_hours_after_fault: f64,
}

pub(super) struct Losses {
    /// The costliest first.
    pub by_cause: Vec<Loss>,
    pub by_user: BTreeMap<u32, f64>,
    pub lost: f64,
    /// By all jobs.
    pub used: f64,
}

impl Span {
    fn of_step(job: &Job, step: &Step) -> Self {
        // Its agents may go on to serve a later step.
        let end = |it: &Member| it.exit().map_or(it.node.last_heard(), |(at, _)| at);
        let until = job.members(step).iter().map(end).max();
        Self {
            from: step.started,
            until: until.unwrap_or(step.started),
        }
    }

    /// Without the time that its launcher waited for nodes.
    pub fn of_job(job: &Job) -> Self {
        let steps = job.steps.iter().map(|it| Self::of_step(job, it));
        let whole = steps.reduce(|one, other| Self {
            from: one.from.min(other.from),
            until: one.until.max(other.until),
        });
        whole.unwrap_or_default()
    }

    fn hours_after(self, time: Time) -> f64 {
        self.until.since(self.from.max(time)).as_secs_f64() / 3600.0
    }
}

impl Stoppage {
    /// A step is charged only to the first of its findings.
    pub fn all(job: &Job, findings: &[Finding]) -> Vec<Self> {
        let stoppers = findings.iter().filter(|it| it.has_stopped_job());
        let stoppages = stoppers.unique_by(|it| it.step).map(|finding| {
            let (ranks, span) = match finding.step.map(|it| &job.steps[it]) {
                Some(step) => (job.members(step), Span::of_step(job, step)),
                None => (&job.ranks[..], Span::of_job(job)),
            };
            let hosts = ranks.iter().map(|it| it.node.host).unique();
            Self {
                rule: finding.rule.id(),
                domain: finding.domain().id(),
                hosts: hosts.map(String::from).collect(),
                span,
                since: finding.since,
            }
        });
        stoppages.collect()
    }
}

impl Losses {
    pub fn new(survey: &Survey) -> Self {
        let mut by_host = BTreeMap::<&str, Vec<_>>::new();
        let mut by_cause = BTreeMap::<_, Loss>::new();
        for job in &survey.jobs {
            let causes = job.stoppages.iter().map(|it| (it.rule, it.domain));
            for (rule, domain) in BTreeSet::from_iter(causes) {
                let loss = by_cause.entry((rule, domain)).or_default();
                (loss.rule, loss.domain, loss.jobs) = (rule, domain, loss.jobs + 1);
            }
            for stoppage in &job.stoppages {
                for host in &stoppage.hosts {
                    let spans = by_host.entry(host).or_default();
                    spans.push((stoppage.span, (job.user, stoppage)));
                }
            }
        }

        let (mut by_user, mut lost) = (BTreeMap::<u32, f64>::new(), 0.0);
        for (span, (user, stoppage)) in by_host.into_values().flat_map(without_overlap) {
            let hours = span.hours_after(span.from);
            let loss = by_cause.entry((stoppage.rule, stoppage.domain));
            let loss = loss.or_default();
            loss.node_hours += hours;
            loss.node_hours_after_fault += span.hours_after(stoppage.since);
            *by_user.entry(user).or_default() += hours;
            lost += hours;
        }
        let mut by_cause = Vec::from_iter(by_cause.into_values());
        by_cause.sort_by(|one, other| other.node_hours.total_cmp(&one.node_hours));

        let used = survey.jobs_of_hosts.values().flat_map(|jobs| {
            without_overlap(jobs.iter().map(|&it| (survey.jobs[it].span, ())).collect())
        });
        Self {
            by_cause,
            by_user,
            lost,
            used: used.fold(0.0, |sum, (span, ())| sum + span.hours_after(span.from)),
        }
    }
}

/// For the spans of one host. Where steps or jobs share it, the time goes to the one that began first.
fn without_overlap<T>(mut spans: Vec<(Span, T)>) -> Vec<(Span, T)> {
    spans.sort_by_key(|it| it.0);
    let mut counted = Time::default();
    for (span, _) in &mut spans {
        span.from = span.from.max(counted);
        counted = counted.max(span.until);
    }
    spans
}

/// As in `0.04`, `12.5` and `1,300`.
pub fn hours(hours: f64) -> String {
    match hours {
        100.0.. => text::thousands(hours.round() as u64),
        1.0.. => format!("{hours:.1}"),
        0.01.. => format!("{hours:.2}"),
        _ if hours > 0.0 => "<0.01".into(),
        _ => "0".into(),
    }
}
