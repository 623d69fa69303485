//! The ports that a step's ranks have used.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabwrap_record::log::{Counter, Doorbell, PortFacts, QpState, Rate, Time};

use super::messaging::Messages;
use super::{Connection, End, Job, Node, PortName, RankId};
use crate::grouping::Grouping;
use crate::logs::PortLog;
use crate::text;

/// By then the agent has read a port's counters, if it has any.
const FIRST_READING: Duration = Duration::from_secs(5);

pub struct UsedPort<'a> {
    pub name: PortName<'a>,
    pub step: usize,
    pub node: Node<'a>,
    pub log: &'a PortLog,
    pub facts: &'a PortFacts,
    pub ranks: BTreeSet<RankId>,
    /// When it got its first connection or, without any, was first seen to send.
    pub since: Time,
    /// Posted by this job, as far as that was counted.
    pub bytes: u64,
    /// Blocks that it posted straight to the adapter, whose bytes are not counted.
    pub posts: u64,
    /// For some of its queue pairs, neither bytes nor posts are counted.
    pub is_blind: bool,
    /// False under DC and EFA.
    pub has_connections: bool,
}

impl<'a> UsedPort<'a> {
    fn new(step: usize, node: Node<'a>, name: PortName<'a>, log: &'a PortLog) -> Option<Self> {
        Some(Self {
            name,
            step,
            node,
            log,
            facts: log.facts.as_ref()?,
            ranks: BTreeSet::new(),
            since: Time(u64::MAX),
            bytes: 0,
            posts: 0,
            is_blind: false,
            has_connections: false,
        })
    }

    fn add(&mut self, end: &End, since: Time, bytes: u64) {
        let posts = end.qp.posts.map_or(0, |(blocks, _)| blocks);
        self.since = self.since.min(since);
        self.bytes = self.bytes.saturating_add(bytes);
        self.posts = self.posts.saturating_add(posts);
        self.is_blind |= end.is_blind();
    }

    /// The bytes that the job sent. Where only the port's counter tells, other jobs' are among them.
    pub fn load(&self) -> u64 {
        let counter = self.log.growth(Counter::BytesSent);
        let counter = counter.filter(|_| self.posts > 0 || self.is_blind);
        self.bytes.max(counter.unwrap_or(0))
    }

    /// Its rate is made up from the network interface's.
    pub fn is_software(&self) -> bool {
        ["rxe", "siw"]
            .iter()
            .any(|name| self.name.device.starts_with(name))
    }

    /// Zero if its rate is unknown.
    pub fn megabits(&self) -> u64 {
        self.facts.rate.as_ref().map_or(0, |it| it.megabits.into())
    }

    /// Absent where it is unknown or made up.
    pub fn real_rate(&self) -> Option<Rate> {
        self.facts.rate.clone().filter(|_| !self.is_software())
    }

    pub fn is_active(&self) -> bool {
        self.facts.is_active()
    }
}

impl<'a> End<'a> {
    pub fn port_log(&self) -> Option<&'a PortLog> {
        let PortName { device, port, .. } = self.port();
        Some(self.node.log.ports.get(device)?.get(&port?)?)
    }

    pub fn port_facts(&self) -> Option<&'a PortFacts> {
        self.port_log()?.facts.as_ref()
    }

    /// Whether it is able to send, and nothing would show that it does.
    fn is_blind(&self) -> bool {
        let qp = &self.qp.description;
        self.qp.is_unobserved()
            && qp.direct.is_none_or(|it| it.doorbell != Doorbell::Read)
            && qp.states.iter().any(|&(state, _)| state == QpState::Rts)
    }

    /// For one without a peer of its own: since when it has sent or, if it is blind, its port has.
    fn sending_since(&self) -> Option<Time> {
        let log = self.port_log()?;
        let has_posted = self.qp.counts.requests > 0 || self.qp.posts.is_some();
        let has_no_counter = log.growth(Counter::BytesSent).is_none()
            && self.node.log.last_heard >= log.first_seen + FIRST_READING;
        let may_have = self.is_blind() && (log.busy_since.is_some() || has_no_counter);
        let busy = log.busy_since.filter(|_| !has_posted);
        (has_posted || may_have).then(|| busy.map_or(self.created(), |at| self.node.time(at)))
    }
}

/// Libraries open every device and make queue pairs on it, so only a connection or traffic counts as use.
pub fn used_ports<'a>(job: &Job<'a>) -> Vec<UsedPort<'a>> {
    let mut ports = BTreeMap::new();
    for run in job.connections.chunk_by(Connection::has_sender_of) {
        if let Some(port) = used_by(&mut ports, job, &run[0].from) {
            port.has_connections = true;
            for it in run {
                port.add(&it.from, it.from.created(), it.bytes());
            }
        }
    }
    // Counted datagrams are among the connections.
    let has_no_peer = |end: &&End| end.qp.description.remote.is_none() && end.qp.flows.is_empty();
    for end in job.ends.iter().filter(has_no_peer) {
        if let Some(since) = end.sending_since()
            && let Some(port) = used_by(&mut ports, job, end)
        {
            port.add(end, since, end.qp.counts.bytes);
        }
    }
    for messages in job.messages.iter().filter(|it| it.leaves_host()) {
        add_lanes(&mut ports, job, messages);
    }
    ports.into_values().collect()
}

/// A library may name a spare lane too, so among several only those count that have shown traffic.
fn add_lanes<'a>(
    ports: &mut BTreeMap<(usize, PortName<'a>), UsedPort<'a>>,
    job: &Job<'a>,
    messages: &Messages<'a>,
) {
    let (from, lanes) = (messages.from, &messages.peer.route.ports);
    let (node, step) = (from.node, job[from.rank].step);
    let used = lanes.iter().filter_map(|(device, number)| {
        let log = node.log.ports.get(device)?.get(number)?;
        let name = PortName {
            host: node.host,
            device,
            port: Some(*number),
        };
        let since = log
            .busy_since
            .or((lanes.len() == 1).then_some(log.first_seen))?;
        Some(UsedPort {
            since: node.time(since),
            is_blind: true,
            ..UsedPort::new(step, node, name, log)?
        })
    });
    for new in used {
        let port = ports.entry((step, new.name)).or_insert(new);
        port.ranks.insert(from.rank);
        port.bytes = port
            .bytes
            .saturating_add(messages.peer.bytes / lanes.len() as u64);
    }
}

fn used_by<'p, 'a>(
    ports: &'p mut BTreeMap<(usize, PortName<'a>), UsedPort<'a>>,
    job: &Job<'a>,
    end: &End<'a>,
) -> Option<&'p mut UsedPort<'a>> {
    let (step, name) = (job[end.rank].step, end.port());
    let new = UsedPort::new(step, end.node, name, end.port_log()?)?;
    let port = ports.entry((step, name)).or_insert(new);
    port.ranks.insert(end.rank);
    Some(port)
}

/// For a node that is checked without a job: as if each rank used all the ports in its log.
pub fn all_ports<'a>(job: &Job<'a>) -> Vec<UsedPort<'a>> {
    let mut ports = Vec::new();
    for rank in &job.ranks {
        let logs = rank.node.log.ports.values().flat_map(BTreeMap::values);
        ports.extend(logs.filter_map(|log| {
            let facts = log.facts.as_ref()?;
            let name = PortName {
                host: rank.node.host,
                device: &facts.device,
                port: Some(facts.port),
            };
            Some(UsedPort {
                ranks: [rank.id].into(),
                since: log.first_seen,
                ..UsedPort::new(rank.step, rank.node, name, log)?
            })
        }));
    }
    ports
}

/// As in `n[1-2] mlx5_[0-7]`. Hosts with the same ports are named together.
pub fn port_list<'a>(ports: impl IntoIterator<Item = PortName<'a>>) -> String {
    let devices = ports.into_iter().map(|it| match it.port {
        None | Some(1) => (it.host, it.device.to_string()),
        Some(port) => (it.host, format!("{}:{port}", it.device)),
    });
    let by_host: BTreeMap<_, BTreeSet<_>> = devices.grouped_into();
    let folded = |host: &&str| text::host_list(by_host[host].iter().map(String::as_str));
    let groups = by_host.keys().copied().grouped_by(folded).into_iter();
    let groups = groups.map(|(devices, hosts)| format!("{} {devices}", text::host_list(hosts)));
    text::at_most(3, "group", groups).join(", ")
}
