//! What a rule has found. Its words are for people: no logic reads them.

mod fix;
mod rerun;
mod rule;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

use fabwrap_record::log::Time;
use fabwrap_record::log::references::Subject;

use crate::job::gpus::GpuName;
use crate::job::{Job, Member, PortName, RankId};
use crate::model::Signal;
use crate::text;

pub use fix::{Command, Fix};
pub use rerun::Avoid;
pub(crate) use rule::{CUTS_TCP, Causes, HALTS, HANGS, Reach, SLOWS, When, causes};
pub use rule::{Domain, Effect, Rule};

/// The surest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    /// A failure was seen, and the evidence explains it.
    Cause,
    /// Known to do harm, though none is proved.
    Suspect,
    /// Worth knowing. It stays out of the job's output.
    Note,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// It held when the logs end.
    Ongoing,
    Cleared,
}

/// A [`PortName`] that outlives its job's logs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub host: String,
    pub device: String,
    pub port: Option<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    pub source: Signal,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub rule: Rule,
    pub level: Level,
    pub state: State,
    /// When the fault began.
    pub since: Time,
    /// For a fault that passes: when it may have ended ranks.
    pub outage: Option<RangeInclusive<Time>>,
    /// Index into the job's steps.
    pub step: Option<usize>,
    /// The job cannot go on, or has failed, because of it.
    pub stops_job: bool,
    /// The ranks that are blamed, never those that only wait.
    pub ranks: BTreeSet<RankId>,
    pub hosts: BTreeSet<String>,
    /// Where the rule can tell which RDMA ports of those hosts are at fault.
    pub ports: BTreeSet<Port>,
    /// The ports at which it shows, if they are not to blame.
    pub affected_ports: BTreeSet<Port>,
    pub gpus: BTreeSet<GpuName>,
    /// The pairs of hosts between which it shows, each sorted by name. It may blame only one of a pair.
    pub paths: BTreeSet<[String; 2]>,
    /// The variables, limits, libraries and port settings that it is about.
    pub settings: BTreeSet<Subject>,
    pub summary: String,
    pub evidence: Vec<Evidence>,
    pub fix: Fix,
    /// The findings that follow from it, best first. They have none of their own.
    pub symptoms: Vec<Finding>,
}

impl Finding {
    /// An ongoing cause that blames `ranks` and their hosts, yet to be put into words.
    pub fn blaming(
        job: &Job,
        rule: Rule,
        since: Time,
        ranks: impl IntoIterator<Item: AsRef<RankId>>,
    ) -> Self {
        let ranks = BTreeSet::from_iter(ranks.into_iter().map(|it| *it.as_ref()));
        let hosts = ranks.iter().map(|&rank| job[rank].node.host.into());
        Self {
            rule,
            level: Level::Cause,
            state: State::Ongoing,
            since,
            outage: None,
            step: ranks.first().map(|&rank| job[rank].step),
            stops_job: rule.shows.is_some_and(Effect::stops_job),
            hosts: hosts.collect(),
            ranks,
            ports: BTreeSet::new(),
            affected_ports: BTreeSet::new(),
            gpus: BTreeSet::new(),
            paths: BTreeSet::new(),
            settings: BTreeSet::new(),
            summary: String::new(),
            evidence: Vec::new(),
            fix: Fix::default(),
            symptoms: Vec::new(),
        }
    }

    /// Adds a line of evidence from its rule's source.
    pub(crate) fn add(&mut self, line: impl Into<String>) {
        self.add_all([line.into()]);
    }

    pub(crate) fn add_all(&mut self, lines: impl IntoIterator<Item = String>) {
        self.cite(self.rule.source, lines);
    }

    /// Adds the first `most` lines, and one that counts the other such `noun`s.
    pub(crate) fn list(&mut self, most: usize, noun: &str, all: impl IntoIterator<Item = String>) {
        self.add_all(text::at_most(most, noun, all));
    }

    /// Adds evidence from another source.
    pub fn cite(&mut self, source: Signal, lines: impl IntoIterator<Item = String>) {
        let lines = lines.into_iter().map(|text| Evidence { source, text });
        self.evidence.extend(lines);
    }

    /// Says that it is about the settings of these names.
    pub(crate) fn concerns<'n>(
        &mut self,
        kind: fn(String) -> Subject,
        names: impl IntoIterator<Item = &'n str>,
    ) {
        self.settings
            .extend(names.into_iter().map(|it| kind(it.into())));
    }

    /// Says that it has passed, and how much it still matters.
    pub(crate) fn clear(&mut self, level: Level) {
        (self.level, self.state) = (level, State::Cleared);
    }

    /// Says that it is seen between these two hosts.
    pub(crate) fn add_path(&mut self, one: &str, other: &str) {
        if one != other {
            self.paths
                .insert([one.min(other), one.max(other)].map(String::from));
        }
    }

    /// All the ranks of its step.
    pub(crate) fn step_members<'j, 'a>(&self, job: &'j Job<'a>) -> &'j [Member<'a>] {
        self.step.map_or(&[], |it| job.members(&job.steps[it]))
    }

    /// The blamed hosts, as in `n[1-2]`.
    pub fn host_list(&self) -> String {
        text::host_list(self.hosts.iter().map(String::as_str))
    }

    /// As in `cause[rank-died]`.
    pub fn label(&self) -> String {
        format!("{}[{}]", self.level, self.rule.id())
    }

    pub fn domain(&self) -> Domain {
        self.rule.domain
    }

    pub fn shows(&self) -> Option<Effect> {
        self.rule.shows
    }

    /// Itself first.
    pub fn with_symptoms(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.symptoms)
    }

    /// The two hosts, if it blames the path between them and neither host by itself.
    pub fn blamed_path(&self) -> Option<&[String; 2]> {
        let is_blamed = |path: &&[String; 2]| self.hosts.iter().eq(path.iter());
        self.paths.first().filter(is_blamed)
    }

    pub fn is_above_note(&self) -> bool {
        self.level < Level::Note
    }

    /// Whether it counts against its hosts, ports, GPUs and pair in statistics over many jobs. Do
    /// not call this on a symptom, which may show on healthy hosts.
    pub fn counts_against_hosts(&self) -> bool {
        let has_no_host_in_common = self.paths.len() > 1 && self.hosts.len() > 1;
        self.is_above_note() && self.domain().is_of_cluster() && !has_no_host_in_common
    }

    pub(crate) fn names_every_host(&self, job: &Job) -> bool {
        let mut members = self.step_members(job).iter();
        members.all(|it| self.hosts.contains(it.node.host))
    }

    /// For a fault that may come from the job's script, image or libraries. The nodes are blamed
    /// only if some host of the job does not have it.
    pub(crate) fn may_be_jobs_own(&mut self, job: &Job) {
        if self.domain() == Domain::Node && self.names_every_host(job) {
            self.rule.domain = Domain::Unknown;
        }
    }

    /// Whether the job has failed or still hangs because of it, as far as can be told.
    pub fn has_stopped_job(&self) -> bool {
        self.stops_job && self.is_above_note() && self.state == State::Ongoing
    }

    /// Whether this keeps the job from going on.
    pub fn is_ongoing_cause(&self) -> bool {
        self.stops_job && (self.level, self.state) == (Level::Cause, State::Ongoing)
    }
}

impl Level {
    pub(crate) fn cause_or_suspect(is_proved: bool) -> Self {
        if is_proved {
            Self::Cause
        } else {
            Self::Suspect
        }
    }

    pub(crate) fn suspect_or_note(matters: bool) -> Self {
        if matters { Self::Suspect } else { Self::Note }
    }
}

impl From<PortName<'_>> for Port {
    fn from(name: PortName) -> Self {
        Self {
            host: name.host.into(),
            device: name.device.into(),
            port: name.port,
        }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.text)
    }
}
