//! One job, joined from the logs of all its nodes. Times here are those of the wrapper's clock.

pub mod classes;
mod connections;
pub mod differences;
pub mod dumps;
pub mod gpus;
pub mod limits;
pub mod messaging;
mod mirrors;
pub mod numbering;
pub mod placement;
mod port_name;
pub mod ports;
mod ranks;
pub mod readings;
pub mod split;
pub mod stacks;
pub mod tcp;
pub mod unobserved;
pub mod whereabouts;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use fabwrap_record::log::{Launcher, ProcessId, Status, Thresholds, Time};
use fabwrap_record::numbering::RESTART;

use crate::logs::{Logs, NodeLog, ProcessLog};
use crate::text;

pub use connections::{Connection, End};
pub use port_name::PortName;
pub use ranks::{Member, RankId, Step};

pub struct Job<'a> {
    pub logs: &'a Logs,
    pub thresholds: Thresholds,
    /// When and how it ended: as the wrapper saw it or, without one, as its ranks did.
    pub exit: Option<(Time, Status)>,
    pub nodes: Vec<Node<'a>>,
    pub steps: Vec<Step>,
    /// Sorted by step and number.
    pub ranks: Vec<Member<'a>>,
    /// The processes that were watched, and belong to no rank.
    pub launchers: Vec<(Node<'a>, &'a ProcessLog)>,
    /// Every queue pair of a rank.
    pub ends: Vec<End<'a>>,
    pub(crate) mirrors: mirrors::Mirrors<'a>,
    /// One for each direction.
    pub connections: Vec<Connection<'a>>,
    pub tcp: tcp::Tcp<'a>,
    /// What only the calls of UCX and libfabric show.
    pub messages: Vec<messaging::Messages<'a>>,
}

/// One agent's log. A host has one for each step.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    /// The log's file name. A thin reference, since each connection holds two nodes.
    pub name: &'a String,
    pub host: &'a str,
    pub log: &'a NodeLog,
    ahead: i64,
}

impl Node<'_> {
    /// A time in this log, by the wrapper's clock.
    pub fn time(&self, logged: Time) -> Time {
        logged.shifted(self.ahead.saturating_neg())
    }

    pub fn last_heard(&self) -> Time {
        self.time(self.log.last_heard)
    }

    /// When something of this process was `closed`, or else the process ended.
    fn gone(&self, closed: Option<Time>, process: ProcessId) -> Option<Time> {
        let exit = || Some(self.log.processes.get(&process)?.exit?.0);
        closed.or_else(exit).map(|at| self.time(at))
    }
}

impl<'a> Job<'a> {
    pub fn new(logs: &'a Logs) -> Self {
        let nodes = logs.nodes.iter().map(|(name, log)| Node {
            name,
            host: log.agent.as_ref().map_or(host_in(name), |it| &it.host),
            log,
            ahead: logs.clocks.get(name).copied().unwrap_or(0),
        });
        let nodes: Vec<_> = nodes.collect();
        let own = logs.launch().map(|launch| launch.thresholds);
        let thresholds = own.or_else(|| Some(logs.agents().next()?.thresholds));
        let inherited = logs.launch().map(|launch| &launch.numbering);
        let (steps, ranks) = ranks::gather(&nodes, inherited.unwrap_or(&BTreeMap::new()));
        let owners = ranks::owners(&ranks);
        let ends = connections::ends(&owners);
        let mirrors = mirrors::Mirrors::new(&ends);
        let connections = connections::join(&ends, &mirrors);
        let tcp = tcp::join(&owners);
        Self {
            messages: messaging::join(&owners, &connections, &tcp),
            tcp,
            launchers: ranks::others(&nodes, &owners),
            exit: logs.exit.or_else(|| exit_of_ranks(logs, &nodes, &steps)),
            mirrors,
            logs,
            thresholds: thresholds.unwrap_or_default(),
            nodes,
            steps,
            ranks,
            ends,
            connections,
        }
    }

    /// Hydra also exits with 0 when it was told to end the job, and has killed the ranks.
    pub fn succeeded(&self) -> bool {
        let was_killed = |rank: &Member| matches!(rank.status(), Some(Status::Signal(_)));
        matches!(self.exit, Some((_, Status::Code(0))))
            && (self.logs.endings.is_empty() || !self.ranks.iter().any(was_killed))
    }

    /// Whether nothing more will be learnt about these ranks.
    pub fn are_over<'r>(&self, ranks: impl IntoIterator<Item = &'r Member<'r>>) -> bool {
        self.exit.is_some() || ranks.into_iter().all(|rank| rank.exit().is_some())
    }

    /// Whether an elastic launcher has replaced its ranks since.
    pub fn was_restarted(&self, step: &Step) -> bool {
        let is_restart = |rank: &Member| {
            rank.record()
                .numbering
                .get(RESTART)
                .is_some_and(|it| it != "0")
        };
        let mut later = self.steps.iter().filter(|it| it.started > step.started);
        later.any(|it| self.members(it).iter().any(is_restart))
    }

    /// Whether `fabwrap attach` has recorded it.
    pub fn is_attached(&self) -> bool {
        self.logs
            .launch()
            .is_some_and(|it| it.launcher == Launcher::Attach)
    }

    pub fn hosts(&self) -> BTreeSet<&'a str> {
        self.ranks.iter().map(|rank| rank.node.host).collect()
    }

    pub fn members(&self, step: &Step) -> &[Member<'a>] {
        &self.ranks[step.ranks.clone()]
    }

    /// By its duration times its number of ranks.
    pub fn longest_step(&self) -> Option<&Step> {
        let length =
            |it: &&Step| it.last_heard.since(it.started).as_millis() * it.ranks.len() as u128;
        self.steps.iter().max_by_key(length)
    }

    pub fn step_of(&self, rank: RankId) -> &Step {
        &self.steps[self[rank].step]
    }

    /// As in `rank 2` and `ranks 0-1,3`.
    pub fn rank_list(&self, ranks: impl IntoIterator<Item: AsRef<RankId>>) -> String {
        let ranks = ranks.into_iter().map(|it| &self[*it.as_ref()]);
        let by_kind = ranks.map(|it| (self.steps[it.step].is_spawned, u64::from(it.number.0)));
        let (spawned, own): (Vec<_>, Vec<_>) = BTreeSet::from_iter(by_kind)
            .into_iter()
            .partition(|it| it.0);
        let list = |all: &[(bool, u64)]| {
            let plural = if all.len() == 1 { "" } else { "s" };
            format!("rank{plural} {}", text::ranges(all.iter().map(|it| it.1)))
        };
        match (own.is_empty(), spawned.is_empty()) {
            (_, true) => list(&own),
            (true, _) => format!("spawned {}", list(&spawned)),
            _ => format!("{} and spawned {}", list(&own), list(&spawned)),
        }
    }

    /// As in `ranks 0-1 on n[1-2]`.
    pub fn placed(&self, ranks: impl IntoIterator<Item: AsRef<RankId>>) -> String {
        let ranks = Vec::from_iter(ranks.into_iter().map(|it| *it.as_ref()));
        let hosts = text::host_list(ranks.iter().map(|&rank| self[rank].node.host));
        format!("{} on {hosts}", self.rank_list(ranks))
    }

    /// Their hosts or, where their steps have other ranks there too, the ranks.
    pub(crate) fn who(&self, ranks: &BTreeSet<RankId>) -> String {
        let hosts = BTreeSet::from_iter(ranks.iter().map(|&it| self[it].node.host));
        let steps = BTreeSet::from_iter(ranks.iter().map(|&it| self[it].step));
        let mut all = steps.iter().flat_map(|&it| self.members(&self.steps[it]));
        if all.all(|it| ranks.contains(&it.id) || !hosts.contains(it.node.host)) {
            text::host_list(hosts)
        } else {
            self.placed(ranks)
        }
    }
}

impl<'a> Index<RankId> for Job<'a> {
    type Output = Member<'a>;

    fn index(&self, rank: RankId) -> &Member<'a> {
        &self.ranks[rank.0]
    }
}

/// Once all tasks that the launcher started have ended: the status of the first that failed.
fn exit_of_ranks(logs: &Logs, nodes: &[Node], steps: &[Step]) -> Option<(Time, Status)> {
    logs.launch().filter(|it| it.launcher == Launcher::Exec)?;
    let restart = |it: &ProcessLog| it.record.numbering.get(RESTART)?.parse::<u32>().ok();
    let latest = nodes
        .iter()
        .flat_map(|it| it.log.processes.values())
        .filter_map(restart)
        .max();
    let mut exits = Vec::new();
    for node in nodes {
        for process in node.log.processes.values() {
            let (at, exit) = process.exit?;
            // Ranks that torchrun has replaced do not count.
            let counts = process.record.claimant.is_none()
                && restart(process).is_none_or(|it| Some(it) == latest);
            exits.extend(counts.then(|| (node.time(at), exit.status)));
        }
    }
    exits.sort_by_key(|it| it.0);
    let statuses = || exits.iter().map(|it| it.1);
    let failure = statuses().flatten().find(|&it| it != Status::Code(0));
    let is_whole = |step: &Step| step.size <= Some(step.ranks.len() as u32);
    let is_success = statuses().all(|it| it.is_some()) && steps.iter().all(is_whole);
    Some((
        exits.last()?.0,
        failure.or(is_success.then_some(Status::Code(0)))?,
    ))
}

/// For a log whose first line is lost. Its name is `HOST-TIME-PID.jsonl`.
fn host_in(name: &str) -> &str {
    name.rsplitn(3, '-').last().unwrap_or(name)
}
