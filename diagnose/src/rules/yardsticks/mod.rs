//! A majority cannot see a fault that all hosts share. These rules hold a job against a profile
//! and against an earlier good run.
//!
//! A departure from either tells the other rules which side of a difference is wrong. Where one of
//! them has found the same fault, it becomes that finding's evidence.

pub mod baseline;
pub mod profile;
pub mod speeds;

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::Time;
use fabwrap_record::log::yardstick::Subject;

use crate::job::ports::port_list;
use crate::job::readings::{Reading, Sample, subject_words};
use crate::job::{Job, PortName, RankId};
use crate::{Finding, Level, Rule, text};

/// Some ranks or ports have one value, and should have another.
pub struct Departure<'a> {
    pub subject: Subject,
    /// For a finding of its own.
    pub rule: Rule,
    pub level: Level,
    pub places: BTreeSet<(RankId, Option<PortName<'a>>)>,
    /// As in `trust is pcp, expected dscp`.
    pub words: String,
    /// As in `the profile roce`.
    pub yardstick: String,
    pub evidence: Vec<String>,
    pub fix: Option<String>,
}

#[derive(Default)]
pub struct Departures<'a>(pub Vec<Departure<'a>>);

fn place_of<'a>(reading: &Reading<'_, 'a>) -> (RankId, Option<PortName<'a>>) {
    (reading.rank, reading.port.map(|port| port.name))
}

/// Subjects that one fault tends to spoil together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Qos,
    Link,
    Limits,
    Settings,
    Software,
}

impl<'a> Departure<'a> {
    fn topic(&self) -> Topic {
        match self.subject {
            Subject::Class | Subject::Trust | Subject::Pfc | Subject::Mtu => Topic::Qos,
            Subject::Ports | Subject::Rate => Topic::Link,
            Subject::Limit(_) => Topic::Limits,
            Subject::Variable(_) => Topic::Settings,
            Subject::Library(_) | Subject::Host(_) => Topic::Software,
        }
    }

    pub fn ranks(&self) -> impl Iterator<Item = RankId> {
        self.places.iter().map(|&(rank, _)| rank)
    }

    pub fn hosts(&self, job: &Job<'a>) -> BTreeSet<&'a str> {
        self.ranks().map(|rank| job[rank].node.host).collect()
    }

    /// Its ports, or its hosts, or its ranks where others on those hosts are sound.
    pub fn place(&self, job: &Job<'a>) -> String {
        let ports: Option<Vec<_>> = self.places.iter().map(|&(_, port)| port).collect();
        let (hosts, ranks) = (self.hosts(job), self.ranks().collect::<BTreeSet<_>>());
        let steps: BTreeSet<_> = ranks.iter().map(|&rank| job[rank].step).collect();
        let mut beside = job
            .ranks
            .iter()
            .filter(|rank| steps.contains(&rank.step) && hosts.contains(rank.node.host));
        match ports {
            Some(ports) => port_list(ports),
            None if beside.all(|rank| ranks.contains(&rank.id)) => text::host_list(hosts),
            None => job.placed(ranks),
        }
    }

    fn is_told_by(&self, finding: &Finding) -> bool {
        use Rule::*;
        let mentions = || mentions(finding, &subject_words(&self.subject));
        match (&self.subject, finding.rule) {
            (
                Subject::Class | Subject::Trust | Subject::Pfc | Subject::Mtu,
                TrafficClassDrift | HostQosDrift,
            )
            | (Subject::Rate | Subject::Ports, LinkDegraded)
            | (Subject::Rate, OddDevice)
            | (Subject::Mtu, MtuMismatch) => true,
            (Subject::Limit(name), MemlockLow) => name == "memlock",
            (Subject::Limit(name), OpenFiles) => name == "nofile",
            (Subject::Limit(name), LimitDrift) => self::mentions(finding, name),
            (Subject::Variable(_) | Subject::Library(_) | Subject::Host(_), _)
            | (_, ProfileViolation) => mentions(),
            _ => false,
        }
    }
}

/// As a whole word, since `NCCL_IB_TC` starts other names.
fn mentions(finding: &Finding, name: &str) -> bool {
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut lines = finding.evidence.iter().chain([&finding.summary]);
    lines.any(|line| {
        line.match_indices(name).any(|(at, _)| {
            !line[..at].ends_with(is_in_word) && !line[at + name.len()..].starts_with(is_in_word)
        })
    })
}

impl<'a> Departures<'a> {
    pub fn of(sample: &Sample<'_, 'a>) -> Self {
        let logs = sample.job.logs;
        let of_profile = logs
            .profile
            .iter()
            .flat_map(|it| profile::hold(sample, it, None).departures);
        let of_baseline = logs
            .baseline
            .iter()
            .flat_map(|it| baseline::changes(sample, it));
        Self(
            of_profile
                .chain(of_baseline.map(|change| change.departure))
                .collect(),
        )
    }

    /// Where `subject` is known to be wrong.
    pub fn places(
        &self,
        subject: &Subject,
    ) -> impl Iterator<Item = (RankId, Option<PortName<'a>>)> {
        self.0
            .iter()
            .filter(move |one| one.subject == *subject && one.level < Level::Note)
            .flat_map(|one| one.places.iter().copied())
    }

    pub fn ranks(&self, subject: &Subject) -> BTreeSet<RankId> {
        self.places(subject).map(|(rank, _)| rank).collect()
    }

    /// Adds each that is `wanted` to a finding that tells of it already, or else makes one.
    pub fn report(
        &self,
        job: &Job<'a>,
        since: Time,
        wanted: impl Fn(&Subject) -> bool,
        findings: &mut Vec<Finding>,
    ) {
        for of_one_yardstick in self
            .0
            .chunk_by(|one, other| one.yardstick == other.yardstick)
        {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for departure in of_one_yardstick.iter().filter(|it| wanted(&it.subject)) {
                if !fold(job, departure, findings) {
                    let key = (departure.level, departure.topic(), departure.hosts(job));
                    groups.entry(key).or_default().push(departure);
                }
            }
            findings.extend(
                merged(job, groups)
                    .iter()
                    .map(|group| finding(job, since, group)),
            );
        }
    }
}

/// Many groups of hosts that depart in one topic give one finding.
fn merged<'d, 'a>(
    job: &Job<'a>,
    groups: BTreeMap<(Level, Topic, BTreeSet<&str>), Vec<&'d Departure<'a>>>,
) -> Vec<Vec<&'d Departure<'a>>> {
    const MOST_GROUPS: usize = 3;
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for ((level, topic, _), group) in groups {
        by_topic.entry((level, topic)).or_default().push(group);
    }
    let mut all = Vec::new();
    for groups in by_topic.into_values() {
        if groups.len() > MOST_GROUPS {
            let mut one = groups.concat();
            one.sort_by_key(|departure| std::cmp::Reverse(departure.hosts(job).len()));
            all.push(one);
        } else {
            all.extend(groups);
        }
    }
    all
}

/// Whether findings cover all its hosts, and have now taken it in.
fn fold<'a>(job: &Job<'a>, departure: &Departure<'a>, findings: &mut [Finding]) -> bool {
    let hosts = departure.hosts(job);
    let mut telling: Vec<_> = findings
        .iter_mut()
        .filter(|finding| finding.level <= departure.level && departure.is_told_by(finding))
        .filter(|finding| hosts.iter().any(|&host| finding.hosts.contains(host)))
        .collect();
    if !hosts
        .iter()
        .all(|&host| telling.iter().any(|finding| finding.hosts.contains(host)))
    {
        return false;
    }
    // Of two findings that will be merged, the one that stays has the lower rule.
    telling.sort_by_key(|finding| finding.rule);
    let mut told = BTreeSet::new();
    for finding in telling {
        if !finding.hosts.is_subset(&told) {
            told.extend(finding.hosts.iter().cloned());
            finding.evidence.push(format!(
                "{} agrees: {}",
                departure.yardstick, departure.words
            ));
            let advice = departure
                .fix
                .as_ref()
                .filter(|_| departure.rule == Rule::ProfileViolation);
            if let Some(fix) = advice.filter(|&fix| !finding.fix.contains(fix)) {
                finding.fix += &format!("; the profile says: {fix}");
            }
        }
    }
    true
}

fn finding<'a>(job: &Job<'a>, since: Time, group: &[&Departure<'a>]) -> Finding {
    const MOST_TOLD: usize = 4;
    let first = group[0];
    let ranks = group.iter().flat_map(|departure| departure.ranks());
    let mut finding = Finding::blaming(job, first.rule, since, ranks);
    finding.level = first.level;
    let places = group.iter().flat_map(|departure| &departure.places);
    finding.ports = places
        .filter_map(|&(_, port)| port.map(Into::into))
        .collect();
    let place = first.place(job);
    let lines = group.iter().map(|departure| match departure.place(job) {
        own if own == place => departure.words.clone(),
        own => format!("{own}: {}", departure.words),
    });
    let lines: Vec<_> = lines.collect();
    finding.summary = format!(
        "{place}: {}",
        text::at_most(2, "difference", lines.iter().cloned()).join("; ")
    );
    finding.evidence = text::at_most(MOST_TOLD, "difference", lines.into_iter().skip(2));
    let mut fixes = Vec::new();
    for departure in group.iter().take(MOST_TOLD) {
        for line in &departure.evidence {
            if !finding.evidence.contains(line) {
                finding.evidence.push(line.clone());
            }
        }
        fixes.extend(departure.fix.clone().filter(|fix| !fixes.contains(fix)));
    }
    if fixes.is_empty() {
        fixes.push("set it as the profile says, or correct the profile".into());
    }
    finding.fix = fixes.join("; ");
    finding
}

#[cfg(test)]
mod tests;
