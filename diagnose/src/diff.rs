//! What has changed from a good run to another.

use fabwrap_record::log::references::{Baseline, Subject};
use itertools::Itertools;

use crate::job::ports::used_ports;
use crate::job::readings::{Sample, is_of_port, subject_words};
use crate::model::Signal;
use crate::references::{baseline, speeds};
use crate::resolve::rank;
use crate::{Finding, Job, Level, judge};

pub struct Diff {
    /// The other run's, with the good one as its baseline.
    pub findings: Vec<Finding>,
    pub hosts_gone: Vec<String>,
    pub hosts_new: Vec<String>,
    pub changes: Vec<Change>,
    /// One for each direction between two hosts that both runs have timed, the slowest first.
    pub speeds: Vec<Speed>,
}

pub struct Change {
    /// Scripts depend on these.
    pub area: &'static str,
    pub name: String,
    pub hosts: Vec<String>,
    /// `None` is unset.
    pub before: Vec<Option<String>>,
    pub after: Vec<String>,
    pub words: String,
}

pub struct Speed {
    pub hosts: [String; 2],
    pub size: u64,
    /// Picoseconds a byte: at most before, and at least and at most now.
    pub before: u64,
    pub now: [u64; 2],
    pub words: String,
}

/// `summary` is the summary of `good`, and is also the baseline of `bad`.
pub fn diff(good: &Job, summary: &Baseline, bad: &Job) -> Diff {
    let (old, mut findings) = (judge(good), judge(bad));
    for finding in &mut findings {
        let is_same = |old: &Finding| {
            (old.rule, old.level, &old.hosts) == (finding.rule, finding.level, &finding.hosts)
        };
        let cites_it = |it: &Finding| it.evidence.iter().any(|it| it.source == Signal::Baseline);
        let has_changed = finding.with_symptoms().any(cites_it);
        if finding.is_above_note() && !finding.stops_job && !has_changed && old.iter().any(is_same)
        {
            finding.level = Level::Note;
            let line = "the good run had this finding too";
            finding.cite(Signal::Baseline, [line.into()]);
        }
    }
    rank(&mut findings);

    let ports = used_ports(bad);
    let sample = Sample::whole(bad, &ports);
    let changes = baseline::changes(&sample, summary).into_iter();
    let changes = changes.map(|change| {
        let it = change.departure;
        Change {
            area: area(&it.subject),
            name: subject_words(&it.subject),
            hosts: it.hosts(bad).into_iter().map(String::from).collect(),
            words: format!("{}: {}", it.place(bad), it.words),
            before: change.before,
            after: change.after,
        }
    });

    let good_run = speeds::GoodRun::new(summary);
    let mut compared = Vec::from_iter(bad.connections.iter().filter_map(|it| good_run.compare(it)));
    compared.sort_by(|one, other| other.slowdown().total_cmp(&one.slowdown()));
    let speeds = compared.iter().unique_by(|it| it.hosts).map(|pair| Speed {
        hosts: pair.hosts.map(String::from),
        size: pair.traffic.size,
        before: pair.before,
        now: pair.now,
        words: pair.words(),
    });
    let only_in = |one: &Job, other: &Job| {
        let hosts = &one.hosts() - &other.hosts();
        hosts.into_iter().map(String::from).collect()
    };
    Diff {
        findings,
        hosts_gone: only_in(good, bad),
        hosts_new: only_in(bad, good),
        changes: changes.collect(),
        speeds: speeds.collect(),
    }
}

fn area(subject: &Subject) -> &'static str {
    match subject {
        Subject::Variable(_) => "settings",
        Subject::Library(_) => "libraries",
        Subject::Limit(_) => "limits",
        _ if is_of_port(subject) => "ports",
        _ => "nodes",
    }
}
