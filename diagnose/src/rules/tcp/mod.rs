//! Rules on TCP between ranks: where it stalls or crawls, and where it should not be in use at all.

mod connect_stuck;
mod fallback;
mod reasons;
mod slow;
mod stalled;
mod wrong_interface;

use std::collections::BTreeSet;

use fabwrap_record::log::Time;

use super::places::{self, Place};
use crate::job::tcp::{TcpConnection, TcpEnd, TcpPair, pairs};
use crate::job::{Job, RankId, Step};
use crate::{Finding, Rule, State, text};

pub use reasons::blamed_settings;
pub use stalled::delivery;

/// One step's use of TCP. Connections belong to the step of their sender.
pub struct Traffic<'j, 'a> {
    job: &'j Job<'a>,
    step: &'j Step,
    ends: Vec<TcpEnd<'a>>,
    connections: Vec<TcpConnection<'a>>,
    attempts: Vec<TcpConnection<'a>>,
    /// Those that carry data between hosts.
    bulk: Vec<TcpPair<'a>>,
}

/// What is wrong with some connections that have a place in common.
struct Group<'a, T> {
    place: Place<'a>,
    faults: Vec<(TcpConnection<'a>, T)>,
}

impl<'j, 'a> Traffic<'j, 'a> {
    pub fn by_step(job: &'j Job<'a>) -> Vec<Self> {
        let new = |step| Self {
            job,
            step,
            ends: Vec::new(),
            connections: Vec::new(),
            attempts: Vec::new(),
            bulk: Vec::new(),
        };
        let mut all: Vec<_> = job.steps.iter().map(new).collect();
        for &end in &job.tcp.ends {
            all[job[end.rank].step].ends.push(end);
        }
        for &it in &job.tcp.connections {
            all[job[it.from.rank].step].connections.push(it);
        }
        for &it in &job.tcp.attempts {
            all[job[it.from.rank].step].attempts.push(it);
        }
        for pair in pairs(job) {
            let TcpConnection { from, to } = pair.connection;
            let step = job[from.rank].step;
            if pair.connection.leaves_host() && job[to.rank].step == step && pair.is_bulk(job) {
                all[step].bulk.push(pair);
            }
        }
        all
    }

    /// Adds to the step's findings on RDMA that does not get through.
    pub fn judge_hangs(&self, findings: &mut Vec<Finding>) {
        let interface = wrong_interface::judge(self);
        let connects = connect_stuck::judge(self, interface.is_some());
        for new in interface
            .into_iter()
            .chain(connects)
            .chain(stalled::judge(self))
        {
            // A link that is down stops both transports, and is one fault.
            let is_same = |known: &&mut Finding| {
                known.is_ongoing_cause()
                    && new.state == State::Ongoing
                    && (known.hosts.is_subset(&new.hosts) || new.hosts.is_subset(&known.hosts))
            };
            match findings.iter_mut().find(is_same) {
                Some(known) => known.absorb(new),
                None => findings.push(new),
            }
        }
    }

    /// Adds to the step's findings on ranks.
    pub fn judge_the_rest(&self, findings: &mut Vec<Finding>) {
        wrong_interface::fold_symptoms(self.job, findings);
        findings.extend(slow::judge(self));
        findings.extend(fallback::judge(self));
    }

    fn is_over(&self) -> bool {
        self.job.are_over(self.job.members(self.step))
    }

    /// The latest that is known of a socket.
    fn until(&self, end: &TcpEnd) -> Time {
        end.gone().unwrap_or(end.node.last_heard())
    }

    /// Whether it made no progress when the logs end, or just before the step came apart.
    fn stands(&self, rank: RankId) -> bool {
        let at = super::standstill::moment(self.job, self.job.step_of(rank));
        self.job[rank].quiet_at(at).is_some()
    }

    fn group<T>(&self, faults: Vec<(TcpConnection<'a>, T)>) -> Vec<Group<'a, T>> {
        let all = self.connections.iter().chain(&self.attempts);
        let places = places::group_by_hosts(all.map(ordered), faults, |(it, _)| ordered(it));
        let groups = places.into_iter();
        groups
            .map(|(place, faults)| Group { place, faults })
            .collect()
    }
}

fn ordered<'a>(connection: &TcpConnection<'a>) -> (&'a str, Option<&'a str>) {
    let [one, other] = connection.hosts();
    (one.min(other), Some(one.max(other)))
}

impl<T> Group<'_, T> {
    /// A finding that blames the ends that are in this place.
    fn blame(&self, job: &Job, rule: Rule, since: Time) -> Finding {
        let ends = self.faults.iter().flat_map(|(it, _)| [it.from, it.to]);
        let blamed =
            ends.filter(|end| !matches!(self.place, Place::Host(host) if host != end.node.host));
        Finding::blaming(job, rule, since, blamed.map(|end| end.rank))
    }

    /// As in `between n1 and n2`.
    fn words(&self) -> String {
        let pairs: BTreeSet<_> = self.faults.iter().map(|(it, _)| ordered(it)).collect();
        self.place.words_for_pairs(pairs.len())
    }

    /// Where to look, given what may be wrong there.
    fn advice(&self, suspects: &str) -> String {
        match self.place {
            Place::Between(one, Some(other)) if one != other => format!(
                "check {suspects} between these two hosts; iperf3 between the same addresses should show it too. Until then keep them apart: --exclude={}",
                text::host_argument([other])
            ),
            Place::Between(one, _) => {
                format!(
                    "check the packet filters and traffic control of {}",
                    text::host_argument([one])
                )
            }
            Place::Host(host) => format!(
                "check {suspects} at that host; until then: scontrol update nodename={} state=drain reason='TCP to its peers is faulty'",
                text::host_argument([host])
            ),
            Place::Fabric => {
                format!("no one host is in common: check {suspects} on the network at large")
            }
        }
    }
}
