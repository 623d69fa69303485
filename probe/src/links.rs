//! The connections of the rail under test, and the steps that all tests are made of.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabwrap_probe_worker::orders::{Answer, Echo, Flow, Order, Path, Stream, Target};
use fabwrap_record::log::probe::{Latency, Reach};
use fabwrap_record::log::{Link as Kind, Rank};

use super::participants::Participants;
use super::rails::RailPort;
use super::worker;

/// Two ports. Both keep their connection in the slot of their round.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub slot: u16,
    pub ends: [usize; 2],
}

/// One direction of a link.
#[derive(Clone, Copy)]
pub struct Route {
    pub link: Link,
    /// Index into its ends.
    pub from: usize,
}

impl Link {
    pub fn routes(self) -> [Route; 2] {
        [0, 1].map(|from| Route { link: self, from })
    }
}

impl Route {
    pub fn sender(self) -> usize {
        self.link.ends[self.from]
    }

    pub fn receiver(self) -> usize {
        self.link.ends[1 - self.from]
    }
}

/// Why a link does not work.
pub type LinkFailure = (Reach, String);

pub struct Rail<'a> {
    pub name: String,
    pub participants: &'a mut Participants,
    pub ports: &'a [RailPort<'a>],
    pub send_timeout: Duration,
    pub message_bytes: u32,
    /// The links that need new queue pairs, since theirs failed or were destroyed.
    pub broken: BTreeSet<Link>,
    pub echoes: u32,
}

pub fn is_complete(flow: &Flow) -> bool {
    flow.completed == flow.posted && (flow.status, flow.errno) == (0, 0)
}

impl Rail<'_> {
    pub fn hosts(&self, link: Link) -> [String; 2] {
        link.ends.map(|port| self.ports[port].host.into())
    }

    fn rank(&self, route: Route) -> Rank {
        self.ports[route.sender()].port.rank
    }

    /// Whether both of its ranks still answer.
    pub fn has_both_ranks(&self, link: Link) -> bool {
        let routes = link.routes();
        routes
            .iter()
            .all(|&it| self.participants.has(self.rank(it)))
    }

    /// Gives the links new queue pairs, and returns those for which that failed.
    pub fn connect(&mut self, links: &[Link]) -> BTreeMap<Link, LinkFailure> {
        let routes = Vec::from_iter(links.iter().flat_map(|link| link.routes()));
        let create = |&it: &Route| (self.rank(it), Order::Create(it.link.slot));
        let orders = Vec::from_iter(routes.iter().map(create));
        let created = self.participants.order(&orders);
        let mut failures = self.failures(&routes, &created);

        let (mut routes, mut orders) = (Vec::new(), Vec::new());
        for (link, answers) in links.iter().zip(created.chunks(2)) {
            if let [Some(Answer::Created(one)), Some(Answer::Created(other))] = *answers {
                for (route, target) in link.routes().into_iter().zip([other, one]) {
                    let path = self.path(route, target);
                    orders.push((self.rank(route), Order::Connect(link.slot, path)));
                    routes.push(route);
                }
            }
        }
        let connected = self.participants.order(&orders);
        failures.extend(self.failures(&routes, &connected));
        self.broken.retain(|link| !links.contains(link));
        self.broken.extend(failures.keys());
        failures
    }

    fn failures(
        &self,
        routes: &[Route],
        answers: &[Option<Answer>],
    ) -> BTreeMap<Link, LinkFailure> {
        let mut failures = BTreeMap::new();
        for (route, answer) in routes.iter().zip(answers) {
            let host = self.ports[route.sender()].host;
            match *answer {
                Some(Answer::Failed(failure)) => {
                    let why = format!("on {host}, {}", worker::words(failure));
                    failures.insert(route.link, (Reach::Nothing, why));
                }
                None => {
                    let untried = (Reach::Untried, format!("{host} did not get to it"));
                    failures.entry(route.link).or_insert(untried);
                }
                Some(_) => {}
            }
        }
        failures
    }

    /// Each end marks what it sends with its own host's class, as under NCCL.
    fn path(&self, route: Route, target: Target) -> Path {
        let (near, far) = (route.sender(), route.receiver());
        let (near, far) = (self.ports[near].port, self.ports[far].port);
        let subnets = [near, far].map(|port| port.gid.map(|gid| gid.0.to_bits() >> 64));
        let is_routed = matches!(subnets, [Some(one), Some(other)] if one != other);
        let is_roce = near.link == Some(Kind::Ethernet);
        Path {
            target,
            gid: far.gid.map_or([0; 16], |gid| gid.0.octets()),
            lid: far.lid.0,
            is_global: is_roce || is_routed,
            gid_index: near.gid_index,
            class: if is_roce { near.class } else { 0 },
            service_level: near.service_level,
            mtu: near.mtu.min(far.mtu),
        }
    }

    /// Connects again those of the links that an earlier test has broken.
    pub fn reconnect(&mut self, links: impl IntoIterator<Item = Link>) {
        let links = BTreeSet::from_iter(links);
        self.connect(&Vec::from_iter(links.intersection(&self.broken).copied()));
    }

    /// Sends on all routes at once. A lost rank's flows are empty.
    pub fn stream(
        &mut self,
        routes: &[Route],
        bytes: u32,
        messages: u64,
        time: Duration,
    ) -> Vec<Flow> {
        let stream = Order::Stream(Stream {
            bytes,
            messages,
            duration: time.as_nanos() as u64,
            send_timeout: self.send_timeout.as_nanos() as u64,
        });
        let senders = BTreeSet::from_iter(routes.iter().map(|&it| self.rank(it)));
        let choose = |&it: &Route| (self.rank(it), Order::Choose(it.link.slot));
        let mut orders = Vec::from_iter(routes.iter().map(choose));
        orders.extend(senders.into_iter().map(|rank| (rank, stream)));
        self.order_and_query(orders, routes).1
    }

    /// Ping-pong on disjoint links.
    pub fn echo(&mut self, links: &[Link], time: Duration) -> Vec<Option<Latency>> {
        self.echoes += 1;
        let routes = Vec::from_iter(links.iter().flat_map(|link| link.routes()));
        let orders = routes.iter().map(|&route| {
            let echo = Echo {
                leads: route.from == 0,
                tag: self.echoes,
                duration: time.as_nanos() as u64,
                send_timeout: self.send_timeout.as_nanos() as u64,
            };
            (self.rank(route), Order::Echo(route.link.slot, echo))
        });
        let (answers, _) = self.order_and_query(orders.collect(), &routes);
        let latencies = answers.into_iter().step_by(2).map(|answer| match answer {
            Some(Answer::Echoed(trips)) if trips.count > 0 => Some(Latency {
                least: trips.least / 2,
                median: trips.median / 2,
            }),
            _ => None,
        });
        latencies.collect()
    }

    /// Returns the answers to `orders`, and how each route has fared.
    fn order_and_query(
        &mut self,
        mut orders: Vec<(Rank, Order)>,
        routes: &[Route],
    ) -> (Vec<Option<Answer>>, Vec<Flow>) {
        let given = orders.len();
        orders.extend(
            routes
                .iter()
                .map(|&it| (self.rank(it), Order::Tell(it.link.slot))),
        );
        let mut answers = self.participants.order(&orders);
        let flows = answers.split_off(given).into_iter().map(|it| match it {
            Some(Answer::Streamed(flow)) => flow,
            _ => Flow::default(),
        });
        let flows = Vec::from_iter(flows);
        let stuck = routes.iter().zip(&flows).filter(|(_, it)| !is_complete(it));
        self.broken.extend(stuck.map(|(route, _)| route.link));
        (answers, flows)
    }

    /// In bytes a second, until the last of the flows was done.
    pub fn rate(&self, flows: &[Flow]) -> u64 {
        let messages: u64 = flows.iter().map(|it| it.completed).sum();
        let nanoseconds = flows.iter().map(|it| it.elapsed).max().unwrap_or(0);
        (messages as f64 * f64::from(self.message_bytes) * 1e9 / nanoseconds.max(1) as f64) as u64
    }
}
