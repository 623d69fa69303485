//! What has changed since a good run.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::references::{Baseline, KnownFact, Subject};
use itertools::Itertools;

use super::{Departure, Reference, place_of, speeds};
use crate::grouping::Grouping;
use crate::job::Job;
use crate::job::ports::used_ports;
use crate::job::readings::{
    Reading, Sample, amount, is_same, subject_words, value_words, values_words,
};
use crate::model::time::StepTimes;
use crate::text;

pub struct Change<'a> {
    /// `None` is unset.
    pub before: Vec<Option<String>>,
    pub after: Vec<String>,
    pub departure: Departure<'a>,
}

/// All that later runs are compared with.
pub fn summary(name: &str, job: &Job) -> Baseline {
    let ports = used_ports(job);
    let sample = Sample::whole(job, &ports);
    let hosts: Vec<_> = job.hosts().into_iter().map(String::from).collect();
    let mut facts = Vec::new();
    for subject in sample.subjects() {
        let mut by_device = BTreeMap::<_, BTreeMap<_, BTreeSet<usize>>>::new();
        for reading in sample.read(&subject) {
            let host = index_of(&hosts, job[reading.rank].node.host);
            for value in reading.values.iter().flat_map(|values| or_unset(values)) {
                let values = by_device.entry(device(&reading)).or_default();
                values.entry(value).or_default().extend(host);
            }
        }
        let listed = |(value, hosts)| (value, Vec::from_iter(hosts));
        facts.extend(by_device.into_iter().map(|(device, values)| KnownFact {
            subject: subject.clone(),
            device,
            values: values.into_iter().map(listed).collect(),
        }));
    }
    Baseline {
        name: name.into(),
        send_timings: speeds::summary(&sample, &hosts),
        step: StepTimes::of_job(job).map(|it| it.summary()),
        hosts,
        facts,
    }
}

pub fn index_of(hosts: &[String], host: &str) -> Option<usize> {
    hosts.binary_search_by(|it| it.as_str().cmp(host)).ok()
}

fn device(reading: &Reading) -> Option<String> {
    let facts = reading.port?.facts;
    Some(format!("{}:{}", facts.device, facts.port))
}

fn or_unset(values: &[String]) -> Vec<Option<String>> {
    match values {
        [] => vec![None],
        _ => values.iter().cloned().map(Some).collect(),
    }
}

pub fn changes<'a>(sample: &Sample<'a>, baseline: &Baseline) -> Vec<Change<'a>> {
    if baseline.hosts.is_empty() {
        return Vec::new();
    }
    let mut known = baseline.facts.iter().grouped_by(|it| it.subject.clone());
    let has_libraries = known.keys().any(|it| matches!(it, Subject::Library(_)));
    for subject in sample.subjects() {
        known.entry(subject).or_default();
    }

    let mut changes = Vec::new();
    for (subject, facts) in &known {
        let mut groups = BTreeMap::<_, Vec<Reading>>::new();
        let mut by_place = BTreeMap::new();
        for reading in sample.read(subject) {
            let host = index_of(&baseline.hosts, sample.job[reading.rank].node.host);
            let place = by_place.entry((device(&reading), host));
            let before = place.or_insert_with(|| match subject {
                Subject::Variable(_) if facts.is_empty() => vec![None],
                Subject::Library(_) if facts.is_empty() && has_libraries => vec![None],
                _ => earlier(facts, device(&reading), host),
            });
            let Some(after) = reading.values.clone().filter(|_| !before.is_empty()) else {
                continue;
            };
            let was = |value: &Option<String>| {
                let mut old = before.iter().map(Option::as_deref);
                old.any(|old| is_same(subject, old, value.as_deref()))
            };
            if !or_unset(&after).iter().any(was) {
                let change = (before.clone(), after);
                groups.entry(change).or_default().push(reading);
            }
        }
        for ((before, after), readings) in groups {
            changes.push(Change {
                departure: departure(subject, baseline, &before, &after, &readings),
                before,
                after,
            });
        }
    }
    changes
}

/// What this host and device had, or else comparable ones. Empty if that is unknown.
fn earlier(
    facts: &[&KnownFact],
    device: Option<String>,
    host: Option<usize>,
) -> Vec<Option<String>> {
    let has_device = facts.iter().any(|fact| fact.device == device);
    let comparable = facts.iter().filter(|it| !has_device || it.device == device);
    let values = comparable.flat_map(|fact| &fact.values);
    let is_own = |hosts: &[usize]| host.is_some_and(|host| hosts.binary_search(&host).is_ok());
    let has_own = values.clone().any(|(_, hosts)| is_own(hosts));
    let values = values.filter(|(_, hosts)| !has_own || is_own(hosts));
    values.map(|it| it.0.clone()).sorted().dedup().collect()
}

fn before_words(subject: &Subject, before: &[Option<String>]) -> String {
    let words = before.iter().map(|value| match value {
        Some(value) => value_words(subject, value),
        None => values_words(subject, &[], ""),
    });
    text::at_most(3, "value", words).join(" or ")
}

fn departure<'a>(
    subject: &Subject,
    baseline: &Baseline,
    before: &[Option<String>],
    after: &[String],
    readings: &[Reading<'a>],
) -> Departure<'a> {
    let amounts = before.iter().flatten().filter_map(|value| amount(value));
    let least_before = amounts.min().unwrap_or(0);
    let now = after.first().and_then(|value| amount(value)).unwrap_or(0);
    let is_harmless = match subject {
        Subject::Rate | Subject::Mtu => now >= least_before,
        // Ample limits follow the size of a host's memory.
        Subject::Limit(_) => now >= (least_before / 2).min(1 << 32),
        Subject::Variable(name) => is_about_logging(name),
        _ => false,
    };
    let name = subject_words(subject);
    let origins = readings.iter().filter_map(|it| it.origin.as_ref());
    let origins = origins.sorted().dedup().take(2);
    let mut evidence = Vec::from_iter(origins.map(|origin| format!("{name} is now {origin}")));
    evidence.push(format!("the good run is {}", baseline.name));
    let now = values_words(subject, after, " and ");
    Departure {
        subject: subject.clone(),
        reference: Reference::GoodRun,
        is_note: is_harmless,
        places: readings.iter().map(place_of).collect(),
        words: format!("{name} is {now}, and was {}", before_words(subject, before)),
        evidence,
        advice: None,
    }
}

fn is_about_logging(variable: &str) -> bool {
    let mut words = variable.split('_');
    words.any(|word| ["DEBUG", "LOG", "VERBOSE", "SHOW"].contains(&word.to_uppercase().as_str()))
}
