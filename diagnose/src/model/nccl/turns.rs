//! Whose turn it is to send, by the traffic alone.
//!
//! A GPU that has not started a collective takes in what its buffers hold, and sends nothing on. The
//! ranks after it run dry, and those before it back up. Which ring, tree or communicator a connection
//! belongs to is not known and not needed: in each of them a host sends as much as it receives.
//! Links within a host are unseen, so its ranks count as one place.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabwrap_record::log::Time;
use itertools::Itertools;

use super::channels::{Channels, Edge, State};
use crate::grouping::Grouping;
use crate::job::{Job, RankId};
use crate::model::Signal;
use crate::model::standstill::Standstill;
use crate::text;

/// Less than this between two events is within the kernel's tick and the time that a reading takes.
const LATER: Duration = Duration::from_millis(15);
/// NCCL greets with fewer bytes than this on a socket that it may never use.
const GREETING: u64 = 32;

pub struct Turn {
    pub ranks: BTreeSet<RankId>,
    /// They are one rank, or one host's.
    pub is_one_place: bool,
    pub source: Signal,
    pub evidence: String,
}

/// A host, as NCCL tells hosts apart.
type Place<'a> = (&'a str, Option<&'a str>);
type Places<'a> = BTreeSet<Place<'a>>;
type Pair<'a> = (Place<'a>, Place<'a>);

fn place<'a>(job: &Job<'a>, rank: RankId) -> Place<'a> {
    (job[rank].node.host, job[rank].setting("NCCL_HOSTID"))
}

struct Network<'a> {
    edges: BTreeMap<Pair<'a>, Vec<&'a Edge>>,
    /// Those with the first rank of a communicator.
    roots: &'a Places<'a>,
}

pub(super) fn find(job: &Job, standstill: &Standstill, channels: &Channels) -> Option<Turn> {
    let first = channels.edges.first()?;
    let edges = channels
        .edges
        .iter()
        .map(|it| ((place(job, it.from), place(job, it.to)), it));
    let firsts = standstill
        .ranks
        .iter()
        .filter(|(_, still)| still.communicators().any(|it| it.rank == 0 && it.size > 1));
    let network = Network {
        edges: edges.filter(|((from, to), _)| from != to).grouped(),
        roots: &firsts.map(|(&rank, _)| place(job, rank)).collect(),
    };
    let members = job.members(job.step_of(first.from)).iter();
    let members = members.filter(|rank| rank.communicates());
    let ranks = members.map(|rank| (place(job, rank.id), rank.id)).grouped();
    let (mut suspects, evidence) = network.holders(&ranks.keys().copied().collect(), channels)?;

    // A place that waits in one communicator is absent from the next, through no fault of its own.
    let memberships = standstill.ranks.iter().flat_map(|(&rank, still)| {
        still
            .communicators()
            .map(move |it| (&it.id, place(job, rank)))
    });
    let groups = memberships.grouped().into_values().map(Places::from_iter);
    let mut waiters = Places::new();
    for group in BTreeSet::from_iter(groups) {
        if group.intersection(&suspects).count() > 1
            && let Some((holders, _)) = network.within(&group).holders(&group, channels)
            && !holders.is_disjoint(&suspects)
        {
            waiters.extend(group.difference(&holders));
        }
    }
    if !suspects.is_subset(&waiters) {
        suspects.retain(|it| !waiters.contains(it));
    }
    Some(Turn {
        ranks: suspects.iter().flat_map(|it| &ranks[it]).copied().collect(),
        is_one_place: suspects.len() == 1,
        source: match first.state {
            State::Rdma { .. } => Signal::Traffic,
            _ => Signal::Tcp,
        },
        evidence,
    })
}

/// For each place: the sums over its incoming and its outgoing edges.
fn sums<'a>(amounts: &BTreeMap<Pair<'a>, u64>) -> BTreeMap<Place<'a>, (u64, u64)> {
    let mut sums = BTreeMap::<_, (u64, u64)>::new();
    for (&(from, to), &amount) in amounts {
        let incoming = &mut sums.entry(to).or_default().0;
        *incoming = incoming.saturating_add(amount);
        let outgoing = &mut sums.entry(from).or_default().1;
        *outgoing = outgoing.saturating_add(amount);
    }
    sums
}

impl<'a> Network<'a> {
    fn within(&self, places: &Places<'a>) -> Self {
        let inner = self
            .edges
            .iter()
            .filter(|((from, to), _)| places.contains(from) && places.contains(to));
        Self {
            edges: inner.map(|(&pair, edges)| (pair, edges.clone())).collect(),
            ..*self
        }
    }

    /// Those of `all` that may hold up the rest, and the evidence for one of them.
    fn holders(&self, all: &Places<'a>, channels: &Channels) -> Option<(Places<'a>, String)> {
        let (senders, receivers): (Places, Places) = self.edges.keys().copied().unzip();
        // A place whose traffic is unseen might be the one.
        if senders != *all || receivers != *all {
            return None;
        }
        let found = match channels.edges.first()?.state {
            State::Rdma { .. } => self.by_room(channels),
            State::Tcp { .. } => self.by_time(!channels.has_transfers),
            State::TcpTotal => None,
        };
        found.or_else(|| self.by_totals(channels.are_even))
    }

    fn amounts(&self, of: fn(&Edge) -> u64) -> BTreeMap<Pair<'a>, u64> {
        let sum = |edges: &[&Edge]| crate::statistics::total(edges.iter().map(|it| of(it)));
        self.edges
            .iter()
            .map(|(&pair, edges)| (pair, sum(edges)))
            .collect()
    }

    /// In a tree a parent holds what one child has sent while it waits for the other, which shows nothing.
    /// So the neighbours that a suspect `may_wait` for are suspects too. If they make a path down from the
    /// root, each waits for the next. A collective that takes only one tree takes the one with the first rank at its root.
    fn follow_tree(
        &self,
        mut suspects: Places<'a>,
        may_wait: impl Fn(Pair<'a>) -> bool,
    ) -> Places<'a> {
        let two_way = self
            .edges
            .keys()
            .filter(|&&(from, to)| self.edges.contains_key(&(to, from)));
        let silent = BTreeSet::from_iter(two_way.copied().filter(|&it| may_wait(it)));
        let neighbours = silent.iter().copied().grouped();
        let mut next = Vec::from_iter(suspects.iter().copied());
        while let Some(place) = next.pop() {
            let all = neighbours.get(&place).into_iter().flatten();
            next.extend(all.filter(|&&it| suspects.insert(it)));
        }
        let descend = || {
            let mut last = *suspects.intersection(self.roots).exactly_one().ok()?;
            let mut left = suspects.clone();
            while left.remove(&last) && !left.is_empty() {
                let below = left
                    .iter()
                    .filter(|&&it| silent.contains(&(last, it)) || silent.contains(&(it, last)));
                last = *below.exactly_one().ok()?;
            }
            Some(Places::from([last]))
        };
        descend().unwrap_or(suspects)
    }

    /// Along a ring the room that receivers offer never grows, except across the place that holds it up.
    fn by_room(&self, channels: &Channels) -> Option<(Places<'a>, String)> {
        let room = self.amounts(|edge| match edge.state {
            State::Rdma { room } => room,
            _ => 0,
        });
        let rooms = sums(&room);
        let mut holders = rooms.clone();
        holders.retain(|_, (asks, is_asked)| asks < is_asked);
        // One that asks for nothing cannot be waiting for the others.
        if holders.values().any(|&(asks, _)| asks == 0) {
            holders.retain(|_, (asks, _)| *asks == 0);
        }
        let two_way = room
            .iter()
            .filter_map(|(&(from, to), &there)| Some((from, there, *room.get(&(to, from))?)));
        let delivered = Places::from_iter(
            two_way
                .clone()
                .filter(|(_, there, back)| there < back)
                .map(|it| it.0),
        );
        // Where both of NCCL's trees are at work, a GPU has children in one of them and holds their data itself.
        let at_work = two_way
            .filter(|&(_, there, back)| there.max(back) > 0)
            .count()
            / 2;
        let is_silent = |(from, to)| {
            let there = room[&(from, to)];
            at_work < rooms.len()
                && there > 0
                && there == room[&(to, from)]
                && !delivered.contains(&to)
        };
        let mut suspects = Places::from_iter(holders.into_keys());
        if at_work >= rooms.len() {
            // Its ancestors hold one child's data. But they have sent as much in the other tree, where they are leaves.
            let totals = sums(&self.amounts(|edge| edge.arrived));
            let owes = |place: &Place| channels.are_even && totals[place].0 > totals[place].1;
            let weight = |place: &Place| (owes(place), rooms[place].1 - rooms[place].0);
            suspects = suspects
                .into_iter()
                .max_set_by_key(weight)
                .into_iter()
                .collect();
        }
        let is_all_two_way = room
            .iter()
            .all(|(&(from, to), &there)| there == 0 || room.contains_key(&(to, from)));
        if at_work > 1 && at_work + 1 == rooms.len() && is_all_two_way && !channels.has_transfers {
            // In one tree all parents hold data, also those that have done their part. On a bare branch none does.
            suspects = rooms
                .keys()
                .filter(|it| !delivered.contains(*it))
                .copied()
                .collect();
        }
        let suspects = self.follow_tree(suspects, is_silent);
        let (asks, is_asked) = rooms[suspects.first()?];
        let is_asked = text::count(is_asked, "message");
        let evidence = format!(
            "its peers have room for {is_asked} from it, which do not come; it has room for {asks}"
        );
        Some((suspects, evidence))
    }

    /// A place holds what arrived after it last sent, and what it has not read. Whoever sent that waits for it.
    fn by_time(&self, goes_by_order: bool) -> Option<(Places<'a>, String)> {
        let (mut last_sent, mut arrived) = (BTreeMap::<_, Time>::new(), BTreeMap::<_, Time>::new());
        let (mut sent, mut backed_up) = (BTreeMap::<_, Time>::new(), BTreeMap::<_, u64>::new());
        for (&pair, edges) in &self.edges {
            for edge in edges {
                if let State::Tcp {
                    sent_at,
                    arrived_at,
                    unread,
                } = edge.state
                {
                    for (time, known) in [
                        (sent_at, last_sent.entry(pair.0).or_default()),
                        (sent_at, sent.entry(pair).or_default()),
                        (arrived_at, arrived.entry(pair).or_default()),
                    ] {
                        *known = time.max(*known);
                    }
                    let bytes = backed_up.entry(pair).or_default();
                    *bytes = bytes.saturating_add(unread);
                }
            }
        }
        let lag = |pair: &Pair| {
            let lag = arrived[pair].since(last_sent[&pair.1]);
            if goes_by_order && lag >= LATER {
                lag
            } else {
                Duration::ZERO
            }
        };
        let longest = arrived
            .keys()
            .map(|pair| (pair.1, lag(pair)))
            .into_grouping_map()
            .max();
        // The end of the collective before also arrives after the last send, but less long after.
        let is_held = |pair: &&Pair| backed_up[*pair] > 0 || lag(pair) > longest[&pair.0];
        let mut held = Vec::from_iter(arrived.keys().filter(is_held));
        let waiters = Places::from_iter(held.iter().map(|pair| pair.0));
        held.retain(|pair| !waiters.contains(&pair.1));
        // Of two neighbours that hold data, one may have sent on after the other fell silent. Their edge aligns their clocks.
        let holders = Places::from_iter(held.iter().map(|pair| pair.1));
        let went_on = arrived.iter().filter(|&(pair, &at)| {
            let (near, far) = (
                last_sent[&pair.0].since(sent[pair]),
                last_sent[&pair.1].since(at),
            );
            goes_by_order && holders.contains(&pair.0) && far >= near + LATER
        });
        let went_on = Places::from_iter(went_on.map(|(pair, _)| pair.1));
        held.retain(|pair| !went_on.contains(&pair.1));
        let clearest = *held.iter().max_by_key(|it| lag(it))?;
        let used = self.amounts(|edge| u64::from(edge.arrived >= GREETING));
        let suspects = self.follow_tree(held.iter().map(|pair| pair.1).collect(), |(from, to)| {
            let is_ring = used[&(from, to)] > 0 && used[&(to, from)] == 0;
            let is_silent = last_sent[&to] < arrived[&(from, to)] + LATER;
            lag(clearest) >= LATER && is_silent && !is_ring && !waiters.contains(&to)
        });
        let evidence = if lag(clearest) >= LATER {
            let lag = lag(clearest).as_millis();
            format!("data reached it {lag} ms after it last sent any, and it has sent nothing on")
        } else {
            let bytes = text::count(backed_up[clearest], "byte");
            format!("it has not read {bytes} that reached it, while all that it sent was read")
        };
        Some((suspects, evidence))
    }

    /// Where nothing has backed up, every other place has sent one share more than it has received.
    /// Totals also drift apart in healthy collectives, but not in that shape.
    fn by_totals(&self, are_even: bool) -> Option<(Places<'a>, String)> {
        let sums = sums(&self.amounts(|edge| edge.arrived));
        let (holders, rest): (Vec<_>, Vec<_>) = sums
            .into_iter()
            .partition(|(_, (received, sent))| sent <= received);
        let [(holder, (received, sent))] = holders[..] else {
            return None;
        };
        let shares = rest.iter().map(|(_, (received, sent))| sent - received);
        let (least, most) = (shares.clone().min()?, shares.max()?);
        let [received, sent] = [received, sent].map(text::thousands);
        let evidence = format!(
            "it has received {received} and sent {sent}, while each of the rest has sent more than it received"
        );
        (most - least <= most / 4 && (are_even || rest.len() > 1))
            .then(|| (Places::from([holder]), evidence))
    }
}
