//! Where a job or a node differs from what a profile states.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::references::{Expectation, Occasion, Profile, Scope, Subject, Wanted};
use fabwrap_record::log::{ClassFile, Library};
use itertools::Itertools;
use wildmatch::WildMatch;

use super::{Departure, Reference, place_of};
use crate::grouping::Grouping;
use crate::job::Member;
use crate::job::classes::{NCCL_CLASS, number};
use crate::job::ports::{UsedPort, port_list};
use crate::job::readings::{self, Reading, Sample, subject_words, value_words, values_words};
use crate::text;
use fabwrap_record::host_list;

#[derive(Default)]
pub struct Outcome<'a> {
    pub departures: Vec<Departure<'a>>,
    /// What the profile states and could not be seen, in words.
    pub unobserved: Vec<String>,
}

/// `idle` are all the ports of a node without a job, whose sample has only those that are up.
pub fn hold<'a>(
    sample: &Sample<'a>,
    profile: &Profile,
    idle: Option<&'a [UsedPort<'a>]>,
) -> Outcome<'a> {
    let occasion = idle.map_or(Occasion::Job, |_| Occasion::Check);
    let hosts: BTreeSet<_> = sample.members.iter().map(|rank| rank.node.host).collect();
    let all = profile.expectations.iter();
    let applying = all.filter(|it| it.scope.when.is_none_or(|when| when == occasion));
    let entries = applying.map(|it| {
        let is_selected = |host: &&str| host_list::selects_host(&it.scope.hosts, host);
        (
            it,
            BTreeSet::from_iter(hosts.iter().copied().filter(is_selected)),
        )
    });
    let mut judge = Judge {
        sample,
        profile,
        idle,
        entries: entries.filter(|(_, hosts)| !hosts.is_empty()).collect(),
        outcome: Outcome::default(),
    };
    let subjects: BTreeSet<_> = judge.entries.iter().map(|(it, _)| &it.subject).collect();
    for subject in subjects {
        match subject {
            Subject::Ports => judge.count_ports(),
            _ => judge.subject(subject),
        }
    }
    judge.outcome
}

struct Judge<'p, 'a> {
    sample: &'p Sample<'a>,
    profile: &'p Profile,
    idle: Option<&'a [UsedPort<'a>]>,
    /// With the hosts that each selects.
    entries: Vec<(&'p Expectation, BTreeSet<&'a str>)>,
    outcome: Outcome<'a>,
}

impl<'p, 'a> Judge<'p, 'a> {
    fn subject(&mut self, subject: &Subject) {
        let job = self.sample.job;
        let readings = match (subject, self.idle) {
            (Subject::Class, Some(_)) => idle_classes(self.sample),
            _ => self.sample.read(subject),
        };
        let mut groups = BTreeMap::<_, Vec<Reading>>::new();
        for mut reading in readings {
            let Some(index) = self.entry_for(subject, &reading) else {
                continue;
            };
            let it = self.entries[index].0;
            if it.wanted == Wanted::Any || self.is_exempt_port(it, &reading) {
                continue;
            }
            let holds = |values: &Vec<String>| holds(subject, &it.wanted, values);
            if reading.values.as_ref().is_some_and(holds) {
                continue;
            }
            // A job for this library may yet set it.
            if self.idle.is_some() && !it.scope.libraries.is_empty() && !it.advice.required {
                reading.values.take_if(|values| values.is_empty());
            }
            let key = (index, reading.values.clone());
            groups.entry(key).or_default().push(reading);
        }

        for ((index, values), readings) in groups {
            let it = self.entries[index].0;
            let found = values.as_ref().map_or("unknown".into(), |values| {
                values_words(subject, values, " and ")
            });
            let name = subject_words(subject);
            let mut departure = self.departure(it, format!("{name} is {found}"));
            departure.places = readings.iter().map(place_of).collect();
            if values.is_none() && !(self.idle.is_some() && it.advice.required) {
                let place = departure.place(job);
                self.outcome.unobserved.push(format!(
                    "{place}: {name} is not known, so it was not compared with the profile"
                ));
                continue;
            }
            let origins = readings.iter().filter_map(|it| it.origin.as_ref());
            let origins = origins.sorted().dedup().take(3).join("; ");
            let evidence = &mut departure.evidence;
            if !origins.is_empty() {
                evidence.insert(0, format!("{name} is {found}, {origins}"));
            }
            if self.is_made_up_for(it, &readings[0]) {
                departure.is_note = true;
                evidence.insert(1, format!("{NCCL_CLASS} makes up for it, for NCCL alone"));
            }
            self.outcome.departures.push(departure);
        }
    }

    /// The last that selects it.
    fn entry_for(&self, subject: &Subject, reading: &Reading) -> Option<usize> {
        let rank = &self.sample.job[reading.rank];
        self.entries.iter().rposition(|(it, hosts)| {
            it.subject == *subject
                && hosts.contains(rank.node.host)
                && (self.idle.is_some() || has_library(rank, &it.scope))
                && match reading.port {
                    Some(port) => selects_port(&it.scope, port),
                    // A class through a port that sysfs does not show.
                    None => *subject != Subject::Class || it.scope.devices.is_empty(),
                }
        })
    }

    /// The latest amount that is stated for the same ports as `scope`.
    fn stated(&self, subject: Subject, scope: &Scope) -> Option<(&'p Expectation, u64)> {
        let mut entries = self.entries.iter().map(|&(it, _)| it);
        let it = entries.rfind(|it| it.subject == subject && is_on_same_ports(&it.scope, scope))?;
        match it.wanted {
            Wanted::AtLeast(amount) => Some((it, amount)),
            _ => None,
        }
    }

    /// No job shows which of an idle node's ports are meant, and slower ones serve storage or logins.
    fn is_exempt_port(&self, it: &Expectation, reading: &Reading) -> bool {
        let (Some(port), Some(_)) = (reading.port, self.idle) else {
            return false;
        };
        if it.subject == Subject::Rate {
            // Then it is for the count to say whether enough ports have that rate.
            let stated = self.stated(Subject::Ports, &it.scope);
            return stated.is_some_and(|(_, count)| count > 1 || self.count(&it.scope) > 0);
        }
        let mut others = self.sample.ports.iter();
        it.scope.devices.is_empty()
            && others.any(|it| it.facts.link == port.facts.link && it.megabits() > port.megabits())
    }

    fn counts(&self, scope: &Scope, port: &UsedPort) -> bool {
        let rate = self.stated(Subject::Rate, scope).map_or(0, |it| it.1);
        port.is_active() && (port.is_software() || port.megabits() >= rate)
    }

    fn count(&self, scope: &Scope) -> u64 {
        let ports = self.sample.ports.iter();
        let selected = ports.filter(|port| selects_port(scope, port));
        selected.filter(|port| self.counts(scope, port)).count() as u64
    }

    /// A job's logs have only the ports that it used, so this is for `check`.
    fn count_ports(&mut self) {
        let Some(all_ports) = self.idle else { return };
        for (one, _) in &self.entries {
            let latest = self.stated(Subject::Ports, &one.scope);
            let Some((it, wanted)) = latest.filter(|(latest, _)| std::ptr::eq(*latest, *one))
            else {
                continue;
            };
            let found = self.count(&it.scope);
            if found >= wanted {
                continue;
            }
            let link = it.scope.link.map_or(String::new(), |it| format!("{it:?} "));
            let rate = self.stated(Subject::Rate, &it.scope);
            let rate = rate
                .map(|(_, rate)| format!(" at {}", value_words(&Subject::Rate, &rate.to_string())));
            let noun = format!("active {link}port");
            let mut departure =
                self.departure(it, text::count(found, &noun) + &rate.unwrap_or_default());
            departure.places = [(self.sample.members[0].id, None)].into();
            let selected = all_ports
                .iter()
                .filter(|port| selects_port(&it.scope, port));
            let others = selected.filter(|port| !self.counts(&it.scope, port));
            let by_state = others.map(|port| (state_words(port), port.name)).grouped();
            let line = |(words, ports)| format!("{} {words}", port_list(ports));
            let lines = text::at_most(3, "group", by_state.into_iter().map(line));
            departure.evidence.splice(..0, lines);
            self.outcome.departures.push(departure);
        }
    }

    /// A port without a class does no harm to jobs that are set up to bring the right one.
    fn is_made_up_for(&self, it: &Expectation, reading: &Reading) -> bool {
        let is_unset = reading.values.as_ref().is_some_and(Vec::is_empty);
        let setting = self.sample.read(&Subject::Variable(NCCL_CLASS.into()));
        let class = setting
            .first()
            .and_then(|it| number(it.values.as_ref()?.first()?));
        self.idle.is_some()
            && it.subject == Subject::Class
            && is_unset
            && !it.advice.required
            && class.is_some_and(|class| holds(&it.subject, &it.wanted, &[class.to_string()]))
    }

    fn departure(&self, it: &Expectation, found: String) -> Departure<'a> {
        let mut source = format!("expected by the profile {} ({})", self.profile.name, it.at);
        source.extend(it.advice.reason.iter().map(|it| format!(": {it}")));
        let wanted = wanted_words(&it.subject, &it.wanted);
        Departure {
            subject: it.subject.clone(),
            reference: Reference::Profile,
            is_note: it.advice.is_note,
            places: BTreeSet::new(),
            words: format!("{found}, expected {wanted}"),
            evidence: vec![source],
            advice: it.advice.fix.clone(),
        }
    }
}

/// What the ports give to a job that asks for no class.
pub fn idle_classes<'a>(sample: &Sample<'a>) -> Vec<Reading<'a>> {
    let ports = sample.ports.iter();
    let ports = ports.filter(|port| readings::applies(&Subject::Class, port));
    let readings = ports.map(|&port| {
        let (values, origin) = match &port.facts.class_file {
            ClassFile::Present { global: Some(class), .. } => (Some(vec![*class]), "from the port's traffic_class file"),
            ClassFile::Present { rules, .. } if rules.is_empty() => (
                Some(Vec::new()),
                "as the port's traffic_class file is empty: a job that sets no class sends with DSCP 0",
            ),
            ClassFile::Present { rules, .. } => (
                Some(rules.iter().map(|rule| rule.class).collect()),
                "from address rules in the port's traffic_class file",
            ),
            ClassFile::Absent => (None, "as the driver has no traffic_class file"),
            ClassFile::Unreadable => (None, "as the port's traffic_class file cannot be read"),
        };
        Reading {
            rank: sample.members[0].id,
            port: Some(port),
            values: values.map(|classes| classes.iter().map(u8::to_string).collect()),
            origin: Some(origin.into()),
        }
    });
    readings.collect()
}

fn state_words(port: &UsedPort) -> String {
    match (&port.facts.rate, &port.facts.state) {
        (Some(rate), _) if port.is_active() => format!("runs at {rate}"),
        (_, Some(state)) => format!("is in state {state}"),
        _ => "does not show its state".into(),
    }
}

fn is_on_same_ports(one: &Scope, other: &Scope) -> bool {
    (one.link, &one.devices) == (other.link, &other.devices)
}

fn selects_port(scope: &Scope, port: &UsedPort) -> bool {
    let with_number = format!("{}:{}", port.facts.device, port.facts.port);
    scope.link.is_none_or(|link| port.facts.link == Some(link))
        && (host_list::selects(&scope.devices, port.name.device)
            || host_list::selects(&scope.devices, &with_number))
}

fn has_library(rank: &Member, scope: &Scope) -> bool {
    let mut names = rank.libraries().map(Library::name);
    scope.libraries.is_empty()
        || names.any(|name| scope.libraries.iter().any(|start| name.starts_with(start)))
}

fn holds(subject: &Subject, wanted: &Wanted, values: &[String]) -> bool {
    let is_among = |listed: &[String], value: Option<&str>| {
        listed.iter().any(|listed| match (subject, value) {
            // Its product, version or build, or all that is said of it.
            (Subject::Library(_), Some(value)) => {
                let version = value.rsplit_once(".so.").map(|(_, version)| version);
                let mut parts = value.split([' ', ',']).chain([value]).chain(version);
                parts.any(|part| WildMatch::new(listed).matches(part))
            }
            (Subject::Host(_), Some(value)) => WildMatch::new(listed).matches(value),
            _ => readings::is_same(subject, Some(listed), value),
        })
    };
    // A second class beside the right one is another library's.
    let any_among = |listed| values.iter().any(|value| is_among(listed, Some(value)));
    match wanted {
        Wanted::Any => true,
        Wanted::Unset => values.is_empty(),
        Wanted::AtLeast(least) => values
            .iter()
            .all(|value| readings::amount(value) >= Some(*least)),
        Wanted::OneOf {
            values: listed,
            or_unset,
        } if values.is_empty() => *or_unset || is_among(listed, None),
        Wanted::NoneOf { or_unset, .. } if values.is_empty() => *or_unset,
        Wanted::OneOf { values: listed, .. } => any_among(listed),
        Wanted::NoneOf { values: listed, .. } => !any_among(listed),
    }
}

fn wanted_words(subject: &Subject, wanted: &Wanted) -> String {
    match wanted {
        Wanted::Any => "anything".into(),
        Wanted::Unset => values_words(subject, &[], ""),
        Wanted::AtLeast(u64::MAX) => readings::UNLIMITED.into(),
        Wanted::AtLeast(least) if matches!(subject, Subject::Ports | Subject::Rate) => {
            value_words(subject, &least.to_string())
        }
        Wanted::AtLeast(least) => format!("at least {}", value_words(subject, &least.to_string())),
        Wanted::OneOf { values, or_unset } => {
            values_words(subject, values, " or ") + if *or_unset { " or unset" } else { "" }
        }
        Wanted::NoneOf { values, .. } if values.is_empty() => "a value".into(),
        Wanted::NoneOf { values, .. } => {
            format!("anything but {}", values_words(subject, values, " or "))
        }
    }
}

/// The least that the profile wants of an idle port, or of the number of ports. A value of `any`
/// gives `u64::MAX`.
pub fn stated_for<'p>(
    expectations: impl Iterator<Item = &'p Expectation>,
    subject: &Subject,
    port: &UsedPort,
) -> Option<u64> {
    let applying = expectations.filter(|it| {
        it.subject == *subject
            && it.scope.when != Some(Occasion::Job)
            && host_list::selects_host(&it.scope.hosts, port.name.host)
            && selects_port(&it.scope, port)
    });
    Some(match applying.last()?.wanted {
        Wanted::AtLeast(amount) => amount,
        _ => u64::MAX,
    })
}
