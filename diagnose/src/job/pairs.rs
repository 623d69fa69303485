//! Adds connections up by rank and port.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{CompletionError, Dscp};

use super::classes::class;
use super::{Job, PortName, RankId};

/// All that one rank has posted through one port to one peer's port.
pub struct Pair<'a> {
    pub from: (RankId, PortName<'a>),
    pub to: Peer<'a>,
    pub bytes: u64,
    pub requests: u64,
    /// Of signalled sends on connected queue pairs.
    pub completions: u64,
    /// Some of its traffic passes no counted call, so the counts above are too low.
    pub is_unobserved: bool,
    /// At least this many blocks of 64 bytes were written to send queues without such a call.
    pub blocks: u64,
    pub first_error: Option<CompletionError>,
    /// Effective.
    pub dscp: BTreeSet<Dscp>,
    pub service_levels: BTreeSet<u8>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer<'a> {
    pub rank: Option<RankId>,
    pub port: Option<PortName<'a>>,
    /// Only for a peer outside the job, which has no other name.
    pub address: Option<String>,
}

pub fn pairs<'a>(job: &Job<'a>) -> Vec<Pair<'a>> {
    let mut pairs = BTreeMap::new();
    for connection in &job.connections {
        let (from, qp) = (
            (connection.from.rank, connection.from.port()),
            connection.from.qp,
        );
        let to = Peer {
            rank: connection.to.map(|to| to.rank),
            port: connection.to_port,
            address: connection.to.is_none().then(|| connection.address()),
        };
        let pair = pairs.entry((from, to.clone())).or_insert_with(|| Pair {
            from,
            to,
            bytes: 0,
            requests: 0,
            completions: 0,
            is_unobserved: false,
            blocks: 0,
            first_error: None,
            dscp: BTreeSet::new(),
            service_levels: BTreeSet::new(),
        });
        let (requests, completions, error) = match connection.datagrams {
            Some(flow) => (flow.datagrams, 0, None),
            None => (qp.counts.requests, qp.counts.sends_completed, qp.error()),
        };
        pair.bytes = pair.bytes.saturating_add(connection.bytes());
        pair.requests = pair.requests.saturating_add(requests);
        pair.completions = pair.completions.saturating_add(completions);
        pair.is_unobserved |= qp.is_unobserved();
        pair.blocks = pair
            .blocks
            .saturating_add(qp.posts.map_or(0, |(blocks, _)| blocks));
        pair.first_error = pair
            .first_error
            .into_iter()
            .chain(error)
            .min_by_key(|error| error.at);
        pair.dscp
            .extend(class(job, connection).map(|class| class.dscp()));
        pair.service_levels.insert(connection.remote.service_level);
    }
    pairs.into_values().collect()
}
