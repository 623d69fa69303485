//! The ranks as rank 0 sees them. Each step goes to all at once, and waits for all.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fabwrap_probe_worker::orders::{Answer, Order};
use fabwrap_record::log::Rank;
use fabwrap_record::log::probe::{LostRank, ProbeEvent};

use super::control::Connection;
use super::journal::Journal;
use super::member::{CONNECTING, Reply, Task};
use super::{say, worker};

/// A rank that replies this much later than its orders can take is left out.
const REPLY_MARGIN: Duration = Duration::from_secs(15);

pub struct Participants {
    /// With each rank's host.
    pub connections: BTreeMap<Rank, (String, Connection)>,
    pub journal: Journal,
}

impl Participants {
    pub fn has(&self, rank: Rank) -> bool {
        self.connections.contains_key(&rank)
    }

    /// A rank that is lost has no entry in the result.
    pub fn ask(&mut self, tasks: BTreeMap<Rank, Task>) -> BTreeMap<Rank, Vec<Option<Answer>>> {
        let longest = tasks.values().map(|task| match task {
            Task::Orders(orders) => orders.iter().map(worker::longest).sum(),
            _ => Duration::ZERO,
        });
        let longest = longest.max().unwrap_or_default();
        for (&rank, task) in &tasks {
            if let Some(Err(error)) = self
                .connections
                .get_mut(&rank)
                .map(|(_, connection)| connection.send(task))
            {
                self.lose(rank, error.to_string());
            }
        }
        let deadline = Instant::now() + longest + CONNECTING + REPLY_MARGIN;
        let replies = tasks.into_keys().filter_map(|rank| {
            let (_, connection) = self.connections.get_mut(&rank)?;
            let reply =
                connection.receive::<Reply>(deadline.saturating_duration_since(Instant::now()));
            let reply = reply.unwrap_or_else(|error| Err(error.to_string()));
            Some((rank, reply.map_err(|why| self.lose(rank, why)).ok()?))
        });
        replies.collect()
    }

    /// Each rank carries out its own orders one by one. The answers are in the order of `orders`.
    pub fn order(&mut self, orders: &[(Rank, Order)]) -> Vec<Option<Answer>> {
        let mut by_rank = BTreeMap::<Rank, Vec<Order>>::new();
        for &(rank, order) in orders {
            by_rank.entry(rank).or_default().push(order);
        }
        let tasks = by_rank.into_iter().map(|(it, own)| (it, Task::Orders(own)));
        let replies = self.ask(tasks.collect()).into_iter();
        let mut answers = BTreeMap::from_iter(replies.map(|(it, own)| (it, own.into_iter())));
        let next = |(rank, _): &(Rank, Order)| answers.get_mut(rank)?.next()?;
        orders.iter().map(next).collect()
    }

    pub fn finish(mut self) -> Journal {
        self.ask(
            self.connections
                .keys()
                .map(|&it| (it, Task::Finish))
                .collect(),
        );
        self.journal
    }

    fn lose(&mut self, rank: Rank, why: String) {
        if let Some((host, _)) = self.connections.remove(&rank) {
            say(format!("going on without rank {rank} on {host}: {why}"));
            let lost = LostRank { rank, host, why };
            self.journal.add(ProbeEvent::Lost(lost));
        }
    }
}
