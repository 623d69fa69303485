//! A majority cannot see a fault that all hosts share. So a job is also compared with a profile,
//! and with an earlier good run. A departure from either tells the rules which side of a difference
//! is wrong.

pub mod baseline;
pub mod capture;
pub(crate) mod profile;
pub mod speeds;

use std::collections::BTreeSet;

use fabwrap_record::log::references::Subject;

use crate::job::ports::port_list;
use crate::job::readings::{Reading, Sample};
use crate::job::{Job, PortName, RankId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    Profile,
    GoodRun,
}

/// Some ranks or ports have one value, and should have another.
pub struct Departure<'a> {
    pub subject: Subject,
    pub reference: Reference,
    /// It is not expected to do harm.
    pub is_note: bool,
    pub places: BTreeSet<(RankId, Option<PortName<'a>>)>,
    /// As in `trust is pcp, expected dscp`.
    pub words: String,
    pub evidence: Vec<String>,
    /// The profile's.
    pub advice: Option<String>,
}

#[derive(Default)]
pub struct Departures<'a>(pub Vec<Departure<'a>>);

fn place_of<'a>(reading: &Reading<'a>) -> (RankId, Option<PortName<'a>>) {
    (reading.rank, reading.port.map(|port| port.name))
}

impl<'a> Departure<'a> {
    pub fn ranks(&self) -> impl Iterator<Item = RankId> {
        self.places.iter().map(|&(rank, _)| rank)
    }

    pub fn hosts(&self, job: &Job<'a>) -> BTreeSet<&'a str> {
        self.ranks().map(|rank| job[rank].node.host).collect()
    }

    /// Its ports, or its hosts, or its ranks where others on those hosts are sound.
    pub fn place(&self, job: &Job<'a>) -> String {
        let ports: Option<Vec<_>> = self.places.iter().map(|&(_, port)| port).collect();
        ports.map_or_else(|| job.who(&self.ranks().collect()), port_list)
    }
}

impl<'a> Departures<'a> {
    pub fn of(sample: &Sample<'a>) -> Self {
        let logs = sample.job.logs;
        let mut all = Vec::new();
        if let Some(profile) = &logs.profile {
            all = profile::hold(sample, profile, None).departures;
        }
        if let Some(baseline) = &logs.baseline {
            let changes = baseline::changes(sample, baseline);
            all.extend(changes.into_iter().map(|change| change.departure));
        }
        Self(all)
    }

    /// Where `subject` is known to be wrong.
    pub fn places(
        &self,
        subject: &Subject,
    ) -> impl Iterator<Item = (RankId, Option<PortName<'a>>)> {
        self.0
            .iter()
            .filter(move |one| one.subject == *subject && !one.is_note)
            .flat_map(|one| one.places.iter().copied())
    }

    pub fn ranks(&self, subject: &Subject) -> BTreeSet<RankId> {
        self.places(subject).map(|(rank, _)| rank).collect()
    }
}
