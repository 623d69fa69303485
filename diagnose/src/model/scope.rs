//! One step's part of the model, which is what most rules judge.

use std::collections::BTreeSet;
use std::time::Duration;

use fabwrap_record::log::Time;
use fabwrap_record::log::probe::PROBE_WORKER;
use itertools::Itertools;

use super::mpi::Mistake;
use super::nccl::Holdup;
use super::retransmits::{self, SuspectedStall};
use super::standstill::Standstill;
use super::time::{Slowdown, StepTimes};
use super::wait_graph::Waits;
use super::{Link, Model, Signal, ending};
use crate::job::dumps::Dump;
use crate::job::ports::UsedPort;
use crate::job::readings::Sample;
use crate::job::tcp::{self, TcpConnection, TcpPair};
use crate::job::{Connection, Job, Member, RankId, Step};
use crate::references::Departures;

/// Ranks start and connect at different times, and the first few are no majority. So comparing waits
/// this long after the last, and longer while some are yet to come.
const SETTLE: Duration = Duration::from_secs(3);
const SETTLE_WITHOUT_ALL_HOSTS: Duration = Duration::from_secs(8);
const SETTLE_WITHOUT_ALL_RANKS: Duration = Duration::from_secs(15);

pub struct Scope<'a> {
    pub job: &'a Job<'a>,
    pub index: usize,
    pub step: &'a Step,
    pub members: &'a [Member<'a>],
    /// A link belongs to the step of its sender.
    pub links: &'a [Link<'a>],
    /// Of the whole job, oldest first.
    pub dumps: &'a [Dump<'a>],
    pub ports: Vec<&'a UsedPort<'a>>,
    /// The RDMA connections that leave their host.
    pub connections: Vec<&'a Connection<'a>>,
    /// The TCP pairs that carry data between hosts.
    pub bulk: Vec<TcpPair<'a>>,
    pub departures: Departures<'a>,
    /// The last moment before the step began to end, or else the latest that is known.
    pub moment: Time,
    pub standstill: Option<Standstill<'a>>,
    /// If some rank waits for NCCL in that standstill.
    pub holdup: Option<Holdup<'a>>,
    /// Otherwise, if all ranks wait in it: what is wrong with their calls or, failing that, who waits for whom.
    pub mistake: Option<Mistake<'a>>,
    pub waits: Option<Waits>,
    pub suspected_stall: Option<SuspectedStall<'a>>,
    pub steps: Option<StepTimes>,
    pub slowdown: Option<Slowdown>,
    are_ports_settled: bool,
}

impl<'a> Scope<'a> {
    pub fn all(model: &'a Model<'a>) -> Vec<Self> {
        let job = model.job;
        let mut all = Vec::from_iter((0..job.steps.len()).map(|index| Self::new(model, index)));
        for port in &model.ports {
            all[port.step].ports.push(port);
        }
        for pair in tcp::pairs(job) {
            let TcpConnection { from, to } = pair.connection;
            let step = job[from.rank].step;
            if pair.connection.leaves_host() && job[to.rank].step == step && pair.is_bulk(job) {
                all[step].bulk.push(pair);
            }
        }
        for scope in &mut all {
            scope.departures = Departures::of(&scope.sample());
            scope.are_ports_settled = scope.have_hosts_connected();
        }
        all
    }

    /// Without ports, TCP pairs and departures.
    pub fn new(model: &'a Model<'a>, index: usize) -> Self {
        let (job, step) = (model.job, &model.job.steps[index]);
        let [first, end] =
            [index, index + 1].map(|step| model.links.partition_point(|it| it.step < Some(step)));
        let links = &model.links[first..end];
        // A peer's node that has not been heard from may be down, and is then why the rest wait.
        let is_undecided = links.iter().flat_map(Link::stalls).any(|it| it.awaits_peer);
        let standstill = Standstill::of(job, step, &model.dumps).filter(|_| !is_undecided);
        let rdma = links.iter().filter_map(Link::rdma);
        let members = job.members(step);
        let holdup = standstill
            .as_ref()
            .and_then(|it| Holdup::of(job, members, links, it));
        let all_waiting = standstill
            .as_ref()
            .filter(|it| it.all_wait() && holdup.is_none());
        let steps = StepTimes::of(members);
        let mistake = all_waiting.and_then(|it| Mistake::of(job, it));
        Self {
            job,
            index,
            step,
            members,
            links,
            dumps: &model.dumps,
            ports: Vec::new(),
            connections: rdma.filter(|it| it.leaves_host()).collect(),
            bulk: Vec::new(),
            departures: Departures::default(),
            moment: ending::moment(job, step),
            waits: all_waiting
                .filter(|_| mistake.is_none())
                .map(|it| Waits::of(members, links, it)),
            mistake,
            standstill,
            holdup,
            suspected_stall: retransmits::suspect(job, step, links),
            slowdown: steps.as_ref().and_then(StepTimes::slowdown),
            steps,
            are_ports_settled: false,
        }
    }

    /// Whether the step has this signal, and enough of it to be judged.
    pub fn has(&self, signal: Signal) -> bool {
        let mut ranks = self.members.iter();
        match signal {
            Signal::Settings => self.have_ranks_started(),
            Signal::Ports => self.are_ports_settled,
            Signal::Traffic => !is_probe(self.job, self.step),
            Signal::Calls => ranks.any(|rank| rank.record().counted),
            Signal::Tcp => ranks.any(|rank| !rank.node.log.tcp.sockets.is_empty()),
            _ => true,
        }
    }

    pub fn sample(&self) -> Sample<'a> {
        Sample {
            job: self.job,
            members: self.members,
            ports: self.ports.clone(),
            connections: self.connections.clone(),
        }
    }

    pub fn ending(&self) -> Option<Time> {
        ending::ending(self.job, self.step)
    }

    /// Whether a user, a limit or a watchdog has stopped waiting for it.
    pub fn was_given_up(&self) -> bool {
        let mut deaths = self.members.iter().filter_map(ending::abnormal_end);
        let has_failed = self.holdup.is_some() && deaths.next().is_some();
        let is_overdue = self.standstill.as_ref().is_some_and(|it| it.overdue);
        let has_given_up = || ending::first_gave_up(self.job, self.step).is_some();
        (is_overdue && !self.job.logs.endings.is_empty())
            || (has_failed && (is_overdue || has_given_up()))
            || ending::timed_out(self.job, self.step).is_some()
    }

    /// Whether nothing more will be learnt about it.
    pub fn is_over(&self) -> bool {
        self.job.exit.is_some() || (self.are_all_seen() && self.job.are_over(self.members))
    }

    /// Whether it made no progress at the step's moment.
    pub fn stands(&self, rank: RankId) -> bool {
        self.job[rank].timeline().at(self.moment).is_some()
    }

    /// The RDMA connections of its ranks, also those within a host.
    pub fn rdma(&self) -> impl Iterator<Item = &'a Connection<'a>> + use<'a> {
        self.links.iter().filter_map(Link::rdma)
    }

    /// The RDMA links that do not get through, for no fault of a rank at their end.
    pub fn broken_links(&self) -> impl Iterator<Item = &'a Link<'a>> {
        let rdma = self.links.iter().filter(|link| link.rdma().is_some());
        rdma.filter(|link| link.is_broken() && !self.job.succeeded())
    }

    fn are_all_seen(&self) -> bool {
        self.step
            .size
            .is_none_or(|size| self.members.len() >= size as usize)
    }

    fn have_ranks_started(&self) -> bool {
        let starts = self.members.iter().flat_map(|rank| rank.processes.first());
        let starts = starts.map(|(node, process)| node.time(process.first_seen));
        let latest = starts.max();
        let pause = if self.are_all_seen() {
            SETTLE
        } else {
            SETTLE_WITHOUT_ALL_RANKS
        };
        self.is_over() || latest.is_some_and(|latest| self.step.last_heard >= latest + pause)
    }

    fn have_hosts_connected(&self) -> bool {
        if self.job.are_over(self.members) {
            return true;
        }
        let runs = self
            .connections
            .chunk_by(|one, next| one.has_sender_of(next));
        let firsts = runs.filter_map(|run| {
            let first = run.iter().map(|it| it.from.created()).min()?;
            Some((run[0].from.node.host, first))
        });
        let peerless = self.ports.iter().filter(|port| !port.has_connections);
        let firsts = firsts.chain(peerless.map(|port| (port.name.host, port.since)));
        let firsts = firsts.into_grouping_map().min().into_values();
        let firsts = Vec::from_iter(firsts.sorted());
        let hosts = BTreeSet::from_iter(self.members.iter().map(|rank| rank.node.host));
        let most = firsts.get(hosts.len() * 9 / 10).map(|&time| time + SETTLE);
        let settled = most.or(firsts.last().map(|&time| time + SETTLE_WITHOUT_ALL_HOSTS));
        settled.is_some_and(|settled| self.step.last_heard >= settled)
    }
}

/// The probe gives up on pairs, and congests ports, on purpose. So in its steps its own measurements
/// are judged, and not its traffic.
pub fn is_probe(job: &Job, step: &Step) -> bool {
    let mut members = job.members(step).iter();
    !job.logs.probes.is_empty() && members.any(|rank| rank.program() == PROBE_WORKER)
}
