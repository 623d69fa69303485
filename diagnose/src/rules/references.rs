//! `profile-violation`, and what has changed since a good run. Such a change goes by the name of
//! the rule that finds the same difference between the hosts of one run.

use super::environment::{build_drift, env_drift, limit_drift};
use super::fabric::{host_qos_drift, links, traffic_class_drift};
use super::places::{self, Place, links_of};
use super::prelude::*;
use super::slow_pair;
use crate::job::readings::is_of_port;
use crate::references::speeds::GoodRun;
use crate::references::{Departure, Departures, Reference};

const PROFILE_VIOLATION: Rule =
    Rule::new("profile-violation", Domain::Settings, 60, Signal::Profile);

pub const DEPARTURES: Check = Check::step(&[PROFILE_VIOLATION], &[], |scope| {
    let is_settled = |subject: &Subject| match is_of_port(subject) {
        true => scope.has(Signal::Ports),
        false => scope.has(Signal::Settings),
    };
    let job_may_set =
        |it: &Subject| matches!(it, Subject::Class | Subject::Limit(_) | Subject::Library(_));
    let mut all = findings(scope.job, &scope.departures, scope.step.started, is_settled);
    for finding in &mut all {
        if finding.settings.iter().all(job_may_set) {
            finding.may_be_jobs_own(scope.job);
        }
    }
    all
});
pub const SPEEDS: Check = Check::step(&[], &[Signal::Ports, Signal::Traffic], speeds);

/// With more groups of hosts than this that depart in one topic, there is one finding for all.
const MOST_GROUPS: usize = 3;
const MOST_TOLD: usize = 4;

/// Subjects that one fault tends to change together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Qos,
    Link,
    Limits,
    Settings,
    Software,
}

/// The subject's topic, the rule that finds the same difference between hosts, and what to do if it is a change.
fn classify(subject: &Subject) -> (Topic, Rule, &'static str) {
    const QOS: &str =
        "apply the host's QoS set-up, and see that the job sets the class that it did";
    const LIMITS: &str =
        "see what the daemon that starts the ranks, and the submitting shell, now allow";
    const LINK: &str = "check the cable and the switch port";
    const SETTINGS: &str = "try the good run's settings, one at a time";
    const LIBRARIES: &str = "try the good run's libraries";
    const HOSTS: &str = "try hosts that are as the good run's were";
    match subject {
        Subject::Class => (Topic::Qos, traffic_class_drift::RULE, QOS),
        Subject::Trust | Subject::Pfc | Subject::Mtu => (Topic::Qos, host_qos_drift::RULE, QOS),
        Subject::Ports | Subject::Rate => (Topic::Link, links::LINK_DEGRADED, LINK),
        Subject::Limit(_) => (Topic::Limits, limit_drift::RULE, LIMITS),
        Subject::Variable(_) => (Topic::Settings, env_drift::RULE, SETTINGS),
        Subject::Library(_) => (Topic::Software, build_drift::LIBRARY_DRIFT, LIBRARIES),
        Subject::Host(_) => (Topic::Software, build_drift::HARDWARE_DRIFT, HOSTS),
    }
}

/// For the departures whose subject is `wanted`. Those from the profile come first.
pub fn findings<'a>(
    job: &Job<'a>,
    departures: &Departures<'a>,
    since: Time,
    wanted: impl Fn(&Subject) -> bool,
) -> Vec<Finding> {
    let all = departures.0.iter().filter(|it| wanted(&it.subject));
    let topics = all.grouped_by(|it| (it.reference, it.is_note, classify(&it.subject).0));
    let mut findings = Vec::new();
    for topic in topics.into_values() {
        let by_hosts = topic.into_iter().grouped_by(|it| it.hosts(job));
        let mut groups = Vec::from_iter(by_hosts.into_values());
        if groups.len() > MOST_GROUPS {
            groups = vec![groups.concat()];
            groups[0].sort_by_key(|it| std::cmp::Reverse(it.hosts(job).len()));
        }
        findings.extend(groups.iter().map(|group| finding(job, since, group)));
    }
    findings
}

fn finding<'a>(job: &Job<'a>, since: Time, group: &[&Departure<'a>]) -> Finding {
    let first = group[0];
    let (_, peer, _) = classify(&first.subject);
    let (rule, source) = match first.reference {
        Reference::Profile if is_of_port(&first.subject) => {
            (PROFILE_VIOLATION.causes(&[SLOWS]), Signal::Profile)
        }
        Reference::Profile => (PROFILE_VIOLATION, Signal::Profile),
        Reference::GoodRun => (peer, Signal::Baseline),
    };
    let ranks = group.iter().flat_map(|departure| departure.ranks());
    let mut finding = Finding::blaming(job, rule.domain(peer.domain).restates(), since, ranks);
    finding.rule.source = source;
    finding.level = Level::suspect_or_note(!first.is_note);
    let places = group.iter().flat_map(|departure| &departure.places);
    finding.ports = places.filter_map(|it| it.1.map(Into::into)).collect();
    finding.settings = group.iter().map(|it| it.subject.clone()).collect();

    let place = first.place(job);
    let lines = group.iter().map(|departure| match departure.place(job) {
        own if own == place => departure.words.clone(),
        own => format!("{own}: {}", departure.words),
    });
    let first_two = text::at_most(2, "difference", lines.clone()).join("; ");
    finding.summary = format!("{place}: {first_two}");
    finding.list(MOST_TOLD, "difference", lines.skip(2));

    let told = &group[..group.len().min(MOST_TOLD)];
    finding.add_all(told.iter().flat_map(|it| &it.evidence).unique().cloned());
    let fixes = told.iter().filter_map(|it| match it.reference {
        Reference::Profile => it.advice.as_deref(),
        Reference::GoodRun => Some(classify(&it.subject).2),
    });
    let fixes = fixes.unique().join("; ");
    finding.fix = match fixes.as_str() {
        "" => "set it as the profile says, or correct the profile".into(),
        _ => Fix {
            is_sites_own: first.reference == Reference::Profile,
            ..fixes.into()
        },
    };
    finding
}

fn speeds(scope: &Scope) -> Vec<Finding> {
    let Some(good_run) = scope.job.logs.baseline.as_ref().map(GoodRun::new) else {
        return Vec::new();
    };
    let compared = |link| Some((link, good_run.compare(Link::rdma(link)?)?));
    let mut slow = Vec::from_iter(scope.links.iter().filter_map(compared));
    let timed = slow.len();
    slow.retain(|(link, it)| it.slowdown() >= link.transport().slow);
    slow.sort_by(|(_, one), (_, other)| other.slowdown().total_cmp(&one.slowdown()));
    let groups = if slow.len() * 2 > timed && scope.job.hosts().len() > 2 {
        [(Place::Fabric, slow)].into()
    } else {
        places::group(scope.links, slow)
    };
    let findings = groups.into_iter().map(|(place, pairs)| {
        let (links, rule) = (links_of(&pairs), slow_pair::rule_for(place).restates());
        let mut finding = place.blame(scope.job, rule, scope.step.started, &links);
        // The job itself may have changed, or share the fabric with a busier one.
        finding.level = Level::Suspect;
        let (words, times) = (place.words(&links), pairs[0].1.slowdown());
        finding.summary =
            format!("RDMA {words} is up to {times:.1} times slower than in the good run");
        let distinct = pairs.iter().map(|(_, it)| it).unique_by(|it| it.hosts);
        let lines = text::at_most(3, "slow pair", distinct.map(|it| it.words()));
        finding.cite(Signal::Baseline, lines);
        finding.fix = match place {
            Place::Fabric => {
                "see what else has changed since the good run, then the load on the switches"
            }
            _ => "check the links and switch ports of these hosts; ib_write_bw should show it too",
        }
        .into();
        finding
    });
    findings.collect()
}
