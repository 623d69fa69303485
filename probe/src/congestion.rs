//! The congested tests: an all-to-all and an incast, and both again without the worst host.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fabwrap_diagnose::probe::Side;
use fabwrap_probe_worker::orders::Flow;
use fabwrap_record::log::probe::{Load, ProbeEvent};

use super::links::{Link, Rail, Route};
use super::plan::{self, CONGESTED, Schedule};
use super::say;

/// The all-to-all runs up to this many times while a host falls behind in it.
const MOST_PASSES: usize = 3;
/// A test is cut off at this many times its planned duration.
const OVERTIME: u32 = 3;

impl Rail<'_> {
    pub fn congest(&mut self, links: &[Link], schedule: &Schedule, began: Instant) {
        say(format!("{}: all-to-all and incast", self.name));
        let (time, deadline) = (schedule.duration * CONGESTED, began + schedule.until);
        if self.tests(links, time, deadline).is_none() {
            let what = format!("{}: --budget cut the congested tests short", self.name);
            self.participants.journal.skip(what);
        }
    }

    /// `None` once the time is up.
    fn tests(&mut self, links: &[Link], time: Duration, deadline: Instant) -> Option<()> {
        let run = |rail: &mut Self, target, without| {
            (Instant::now() < deadline).then(|| rail.load(links, time, target, without))
        };
        for _ in 0..MOST_PASSES {
            run(self, None, None)?;
            if self.participants.journal.rail().laggards().is_empty() {
                break;
            }
        }
        let Some((worst, target)) = self.worst_and_target(links) else {
            return Some(());
        };
        run(self, None, Some(worst))?;
        if target.is_some() {
            run(self, target, None)?;
            run(self, target, Some(worst))?;
        }
        Some(())
    }

    /// The worst host, and for the incast the best receiver that it and others can send to.
    fn worst_and_target(&self, links: &[Link]) -> Option<(usize, Option<usize>)> {
        let rail = self.participants.journal.rail();
        let port_of = |host: &str| self.ports.iter().position(|port| port.host == host);
        let (senders, laggards) = (rail.ranking(Side::Sending), rail.laggards());
        let worst = laggards.first().or(senders.first());
        let worst = port_of(worst.filter(|_| senders.len() > 2)?.host)?;

        let routes = || links.iter().flat_map(|link| link.routes());
        let peers = routes().filter(|it| it.sender() == worst);
        let peers = BTreeSet::from_iter(peers.map(Route::receiver));
        let has_others = |port: usize| routes().filter(|it| it.receiver() == port).count() > 1;
        let receivers = rail.ranking(Side::Receiving).into_iter().rev();
        let mut receivers = receivers.filter_map(|it| port_of(it.host));
        let target = receivers.find(|&port| peers.contains(&port) && has_others(port));
        Some((worst, target))
    }

    /// Each flow has the same volume, as in a collective. So an unfair share does not change when
    /// a port is done, and a flow that waits for a retransmit does.
    fn load(
        &mut self,
        links: &[Link],
        time: Duration,
        target: Option<usize>,
        without: Option<usize>,
    ) {
        let takes_part = |link: &&Link| {
            self.has_both_ranks(**link) && without.is_none_or(|port| !link.ends.contains(&port))
        };
        let routes = links.iter().filter(takes_part).flat_map(|it| it.routes());
        let routes = routes.filter(|it| target.is_none_or(|port| it.receiver() == port));
        let routes = Vec::from_iter(routes);
        self.reconnect(routes.iter().map(|it| it.link));

        let mut arriving = vec![0; self.ports.len()];
        routes.iter().for_each(|it| arriving[it.receiver()] += 1);
        let busiest = arriving.into_iter().max().unwrap_or(0);
        let usual = self.participants.journal.rail().usual().rate;
        let messages = plan::volume(usual, time, busiest, self.message_bytes);
        let flows = self.stream(&routes, self.message_bytes, messages, time * OVERTIME);
        // A rank that was lost midway would make its peers look slow.
        if routes.is_empty() || !routes.iter().all(|it| self.has_both_ranks(it.link)) {
            return;
        }

        let host = |port: usize| self.ports[port].host.to_string();
        let rates = |end: fn(Route) -> usize| {
            let mut by_port = BTreeMap::<usize, Vec<Flow>>::new();
            for (&route, &flow) in routes.iter().zip(&flows) {
                by_port.entry(end(route)).or_default().push(flow);
            }
            let rates = by_port.iter().map(|(&it, own)| (host(it), self.rate(own)));
            rates.collect()
        };
        let event = ProbeEvent::Load(Load {
            target: target.map(host),
            without: without.map(host),
            sent: rates(Route::sender),
            received: rates(Route::receiver),
        });
        self.participants.journal.add(event);
    }
}
