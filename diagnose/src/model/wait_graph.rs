//! Who waits for whom. Ranks that nobody waits for are peeled off until only cycles are left.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{Call, CallKind, Rank};

use super::Link;
use super::standstill::{Standstill, Still};
use crate::grouping::Grouping;
use crate::job::{Member, RankId};

/// More cycles than this count as one fault, as when all ranks deadlock in pairs.
const MOST_CYCLES: usize = 8;

/// Whole groups are waited for through one vertex, so that edges grow with ranks and not with their square.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Vertex<'a> {
    Rank(RankId),
    /// The members that hold up this collective of this communicator.
    Collective(&'a str, u64),
    /// The ranks that are not in this call for starting or ending the library.
    SetUp(&'a str),
    Anyone,
}

impl Vertex<'_> {
    fn is_rank(&self) -> bool {
        matches!(self, Self::Rank(_))
    }
}

/// What the graph says of a standstill in which all ranks wait.
pub struct Waits {
    /// Ranks that have ended in good order, while the rest may still expect something of them.
    pub departed: Vec<RankId>,
    /// If there are none: the separate groups of ranks that wait for each other.
    pub cycles: Vec<Cycle>,
}

pub struct Cycle {
    pub ranks: BTreeSet<RankId>,
    /// Each of them names the one rank that it waits for.
    pub is_certain: bool,
}

impl Waits {
    pub fn of(members: &[Member], links: &[Link], standstill: &Standstill) -> Self {
        let graph = WaitGraph::new(members, links, standstill);
        let gone = members
            .iter()
            .filter(|it| it.communicates() && !standstill.ranks.contains_key(&it.id));
        let departed = graph.awaited(gone.map(|it| it.id));
        let mut cycles = if departed.is_empty() {
            graph.cycles()
        } else {
            Vec::new()
        };
        if cycles.len() > MOST_CYCLES {
            cycles = vec![cycles.into_iter().flatten().collect()];
        }
        let cycle = |ranks| Cycle {
            is_certain: graph.is_certain(&ranks),
            ranks,
        };
        let cycles = cycles.into_iter().map(cycle).collect();
        Self { departed, cycles }
    }
}

struct WaitGraph<'a> {
    edges: BTreeMap<Vertex<'a>, BTreeSet<Vertex<'a>>>,
    /// Ranks for which it is not known whom they wait for.
    vague: BTreeSet<RankId>,
}

impl<'a> WaitGraph<'a> {
    fn new(ranks: &[Member], links: &[Link], standstill: &Standstill<'a>) -> Self {
        let (mut edges, mut vague) = (BTreeMap::new(), BTreeSet::new());
        let directory = directory(ranks, standstill);
        let connections = links.iter().filter_map(Link::rdma);
        let peers = connections.filter_map(|it| Some((it.from.rank, Vertex::Rank(it.to?.rank))));
        let mut peers = peers.grouped();

        for (&rank, still) in &standstill.ranks {
            let calls = still.blocking_calls().iter();
            let known: Option<Vec<_>> = calls.map(|it| targets(it, still, &directory)).collect();
            let mut targets = known.unwrap_or_default().concat();
            if targets.is_empty() {
                vague.insert(rank);
                let own = peers.remove(&rank).filter(|_| still.calls().is_none());
                targets = own.unwrap_or(vec![Vertex::Anyone]);
            }
            for &group in targets.iter().filter(|it| !it.is_rank()) {
                edges
                    .entry(group)
                    .or_insert_with(|| members(group, standstill));
            }
            edges.insert(Vertex::Rank(rank), BTreeSet::from_iter(targets));
        }
        Self { edges, vague }
    }

    /// Whether each of `ranks` names the one rank that it waits for.
    fn is_certain(&self, ranks: &BTreeSet<RankId>) -> bool {
        // A wait for several requests also names the peers of those that are done.
        let names_one = |&rank: &RankId| {
            let targets = &self.edges[&Vertex::Rank(rank)];
            targets.len() == 1 && matches!(targets.first(), Some(Vertex::Rank(_)))
        };
        self.vague.is_disjoint(ranks) && ranks.iter().all(names_one)
    }

    /// Those of `ranks` that some rank waits for, or might.
    fn awaited(&self, ranks: impl Iterator<Item = RankId>) -> Vec<RankId> {
        let has_group = !self.edges.keys().all(Vertex::is_rank);
        let named = BTreeSet::from_iter(self.edges.values().flatten());
        Vec::from_iter(ranks.filter(|&it| has_group || named.contains(&Vertex::Rank(it))))
    }

    /// The separate groups of ranks that wait for each other.
    fn cycles(&self) -> Vec<BTreeSet<RankId>> {
        let mut waiters = BTreeMap::<Vertex, BTreeSet<Vertex>>::new();
        for (&from, targets) in &self.edges {
            waiters.entry(from).or_default();
            for &target in targets.iter().filter(|it| self.edges.contains_key(it)) {
                waiters.entry(target).or_default().insert(from);
            }
        }
        let free = waiters.keys().filter(|it| waiters[it].is_empty());
        let mut free = Vec::from_iter(free.copied());
        while let Some(vertex) = free.pop() {
            waiters.remove(&vertex);
            for target in &self.edges[&vertex] {
                let left = waiters.get_mut(target);
                if left.is_some_and(|left| left.remove(&vertex) && left.is_empty()) {
                    free.push(*target);
                }
            }
        }

        let mut cycles = Vec::new();
        while let Some(&start) = waiters.keys().next() {
            let (mut cycle, mut next) = (BTreeSet::new(), vec![start]);
            while let Some(vertex) = next.pop() {
                let Some(its_waiters) = waiters.remove(&vertex) else {
                    continue;
                };
                next.extend(its_waiters.iter().chain(&self.edges[&vertex]));
                if let Vertex::Rank(rank) = vertex {
                    cycle.insert(rank);
                }
            }
            cycles.push(cycle);
        }
        cycles
    }
}

/// Finds a rank by its number in an NCCL communicator, or without one in `MPI_COMM_WORLD`.
type Directory<'a> = BTreeMap<(Option<&'a str>, Rank), RankId>;

fn directory<'a>(members: &[Member], standstill: &Standstill<'a>) -> Directory<'a> {
    let mut directory = Directory::from_iter(members.iter().map(|it| ((None, it.number), it.id)));
    for (&rank, still) in &standstill.ranks {
        let Some(calls) = still.calls() else { continue };
        directory.extend(calls.world_rank.map(|number| ((None, number), rank)));
        for it in &calls.communicators {
            directory.insert((Some(&it.id), Rank(it.rank)), rank);
        }
    }
    directory
}

fn targets<'a>(
    call: &'a Call,
    still: &Still<'a>,
    directory: &Directory<'a>,
) -> Option<Vec<Vertex<'a>>> {
    match call.kind {
        CallKind::Collective => {
            let it = still.communicator(call.communicator.as_ref()?)?;
            Some(vec![Vertex::Collective(&it.id, it.collectives)])
        }
        CallKind::SetUp => Some(vec![Vertex::SetUp(&call.name)]),
        _ if call.any_peer || call.peers.is_empty() => None,
        _ => {
            let is_nccl = call.name.starts_with("nccl");
            let scope = call.communicator.as_deref().filter(|_| is_nccl);
            let find = |&peer| directory.get(&(scope, peer)).copied().map(Vertex::Rank);
            call.peers.iter().map(find).collect()
        }
    }
}

/// Those who have not arrived or, if all have, those who are still there.
fn members<'a>(group: Vertex, standstill: &Standstill) -> BTreeSet<Vertex<'a>> {
    let is_inside = |still: &Still| match group {
        Vertex::Collective(id, number) => still
            .collectives()
            .any(|it| it.id == id && it.collectives == number),
        Vertex::SetUp(name) => still.blocking_calls().iter().any(|call| call.name == name),
        _ => true,
    };
    let is_late = |still: &Still| match group {
        Vertex::Collective(id, number) => still
            .communicator(id)
            .is_some_and(|it| it.collectives < number),
        // Whoever is not in a call that starts the library is past it.
        Vertex::SetUp(name) => name == "MPI_Finalize" && !is_inside(still),
        _ => false,
    };
    let select = |is_wanted: &dyn Fn(&Still) -> bool| {
        let wanted = standstill.ranks.iter().filter(|(_, it)| is_wanted(it));
        BTreeSet::from_iter(wanted.map(|(&rank, _)| Vertex::Rank(rank)))
    };
    match select(&is_late) {
        late if late.is_empty() => select(&is_inside),
        late => late,
    }
}
