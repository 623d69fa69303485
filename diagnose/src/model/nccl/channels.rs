//! NCCL's connections at a standstill. Each carries data one way only, which tells it from those of
//! MPI, Gloo and NCCL's own bookkeeping.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_record::log::{Channel, Time};

use crate::job::tcp::TcpEnd;
use crate::job::unobserved::uses_unobserved_rdma;
use crate::job::{Connection, Job, RankId};
use crate::model::Link;
use crate::model::ending::TIE;
use crate::model::standstill::Standstill;

/// NCCL posts a receive for each free step of its buffer, of which it has eight, but for several
/// peers' worth at most. More were posted in advance, and say nothing.
const MOST_RECEIVES: u64 = 128;

/// CPUs run ahead of the last data for no longer than this.
const RUN_AHEAD: Duration = Duration::from_secs(60);

/// NCCL's handshake on a socket that it may never use has fewer bytes than this.
const GREETING: u64 = 32;

pub struct Channels {
    /// Of one transport.
    pub edges: Vec<Edge>,
    pub are_moving: bool,
    /// Every finished collective has left each host with as much sent as received.
    pub are_even: bool,
    /// A rank may have received last, as the end of a pipeline does, and still wait.
    pub has_transfers: bool,
    /// The collective that stands still may be a broadcast from the first rank, as under DDP.
    pub may_broadcast: bool,
}

pub struct Edge {
    pub from: RankId,
    pub to: RankId,
    /// Messages or bytes that have arrived.
    pub arrived: u64,
    pub state: State,
}

#[derive(Clone, Copy)]
pub enum State {
    /// How many more messages the receiver has asked for.
    Rdma { room: u64 },
    /// Each time is by the clock of its own end.
    Tcp {
        sent_at: Time,
        arrived_at: Time,
        unread: u64,
    },
    /// Only its total is known.
    TcpTotal,
}

impl Edge {
    pub fn is_used(&self) -> bool {
        match self.state {
            State::Rdma { .. } => self.arrived > 0,
            _ => self.arrived >= GREETING,
        }
    }

    fn arrived_at(&self) -> Option<Time> {
        match self.state {
            State::Tcp { arrived_at, .. } => Some(arrived_at),
            _ => None,
        }
    }
}

impl Channels {
    pub fn of(job: &Job, links: &[Link], standstill: &Standstill) -> Self {
        let at = standstill.since + standstill.lasted;
        let is_theirs = |edge: &Edge| {
            [edge.from, edge.to]
                .iter()
                .all(|it| standstill.ranks.contains_key(it))
        };
        let rdma = links.iter().filter_map(|link| rdma(link.rdma()?, at));
        let mut edges = Vec::from_iter(rdma.filter(is_theirs));
        if edges
            .iter()
            .any(|it| matches!(it.state, State::Rdma { room } if room > MOST_RECEIVES))
        {
            edges.clear();
        } else if edges.is_empty() {
            edges = tcp(job, links, standstill, at);
            edges.retain(is_theirs);
            // NCCL's start-up leaves some one-way sockets, which are all there is if the data goes another way.
            let is_stale = |edge: &Edge| {
                edge.arrived_at()
                    .is_some_and(|it| it + RUN_AHEAD < standstill.since)
            };
            let mut ranks = standstill.ranks.keys();
            if edges.iter().all(is_stale)
                || ranks.any(|&rank| uses_unobserved_rdma(job, &job[rank]))
            {
                edges.clear();
            }
        }
        let last_data = edges.iter().filter_map(Edge::arrived_at).max();
        let logs = || {
            standstill
                .ranks
                .keys()
                .flat_map(|&rank| &job[rank].process.nccl.enqueued)
        };
        let has_transfers = logs().any(|it| it.has_transfers);
        Self {
            are_moving: last_data
                .is_some_and(|it| it > standstill.since + TIE && it + job.thresholds.stall > at),
            are_even: !has_transfers && !logs().any(|it| it.has_rooted),
            has_transfers,
            may_broadcast: logs()
                .flat_map(|it| &it.recent)
                .any(|it| it.root == Some(0) && it.name.contains("cast")),
            edges,
        }
    }
}

fn rdma(connection: &Connection, at: Time) -> Option<Edge> {
    let (from, to) = (connection.from, connection.to?);
    let (near, far) = (from.qp.counts, to.qp.counts);
    let is_open = from.gone().into_iter().chain(to.gone()).all(|it| it > at);
    let is_one_way = near.receives_posted == 0 && far.receives_posted > 0;
    (is_open && is_one_way && connection.datagrams.is_none()).then_some(Edge {
        from: from.rank,
        to: to.rank,
        arrived: far.receives_completed,
        state: State::Rdma {
            room: far.receives_posted.saturating_sub(far.receives_completed),
        },
    })
}

fn tcp(job: &Job, links: &[Link], standstill: &Standstill, at: Time) -> Vec<Edge> {
    let readings = standstill.ranks.iter().filter_map(|(&rank, still)| {
        let mut all = job[rank].process.nccl.channels.iter();
        let (logged, channels) =
            all.rfind(|(logged, _)| job[rank].node.time(*logged) <= at + TIE)?;
        let is_current = job[rank].node.time(*logged) >= still.span.last_progress;
        is_current.then(|| {
            (
                rank,
                BTreeMap::from_iter(channels.iter().map(|it| (it.socket, it))),
            )
        })
    });
    let readings = BTreeMap::from_iter(readings);
    let read = |end: TcpEnd| -> Option<&Channel> {
        readings
            .get(&end.rank)?
            .get(&end.socket.description.id)
            .copied()
    };
    let has_all = standstill
        .ranks
        .keys()
        .all(|rank| readings.contains_key(rank) || job[*rank].process.nccl.channels.is_empty());
    let edges = links.iter().filter_map(Link::tcp).filter_map(|it| {
        let (arrived, state) = if has_all && !readings.is_empty() {
            let (near, far) = (read(it.from)?, read(it.to)?);
            let state = State::Tcp {
                sent_at: it.from.node.time(near.moved_at),
                arrived_at: it.to.node.time(far.moved_at),
                unread: far.unread,
            };
            (far.received, state)
        } else {
            (it.is_one_way() && it.from.gone().is_none_or(|gone| gone > at)).then_some(())?;
            (it.bytes(), State::TcpTotal)
        };
        let (from, to) = (it.from.rank, it.to.rank);
        (arrived > 0).then_some(Edge {
            from,
            to,
            arrived,
            state,
        })
    });
    edges.collect()
}
