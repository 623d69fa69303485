//! What the members of NCCL's communicators disagree on: a collective's arguments, the order of
//! communicators, or whether there is another collective at all.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{Collective, Communicator, Enqueued, Status};

use itertools::Itertools;

use super::highest;
use crate::grouping::{Grouping, minority};
use crate::job::{Member, RankId};
use crate::model::standstill::{Standstill, Still};
use crate::text;

/// By `ncclDataType_t`, with their bytes.
const TYPES: [(&str, u64); 12] = [
    ("int8", 1),
    ("uint8", 1),
    ("int32", 4),
    ("uint32", 4),
    ("int64", 8),
    ("uint64", 8),
    ("float16", 2),
    ("float32", 4),
    ("float64", 8),
    ("bfloat16", 2),
    ("float8e4m3", 1),
    ("float8e5m2", 1),
];

/// Up to this many bytes, calls that differ in size or type may well go through, with a wrong result.
const SMALL: u64 = 64;

pub struct Disagreement<'a> {
    pub communicator: &'a str,
    pub odd: BTreeSet<RankId>,
    /// What those did, as in `never enqueued collective 13`.
    pub what: String,
    /// What each side enqueued.
    pub sides: Vec<(Vec<RankId>, String)>,
    /// It cannot work, however long the GPUs take.
    pub is_proved: bool,
}

/// What must be equal on all members.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Signature<'a> {
    name: &'a str,
    bytes: u64,
    /// Only a reduction looks at its elements.
    data_type: Option<u8>,
    root: Option<u32>,
}

impl<'a> Signature<'a> {
    fn named(name: &'a str) -> Self {
        let name = name.trim_end_matches("Config");
        Self {
            name: if name == "ncclBcast" {
                "ncclBroadcast"
            } else {
                name
            },
            bytes: 0,
            data_type: None,
            root: None,
        }
    }

    fn of(call: &'a Collective) -> Self {
        let width = TYPES.get(usize::from(call.data_type)).map_or(1, |it| it.1);
        Self {
            bytes: call.elements.saturating_mul(width),
            data_type: call.name.contains("Reduce").then_some(call.data_type),
            root: call.root,
            ..Self::named(&call.name)
        }
    }
}

/// As in `ncclBroadcast of 65,536 float32 with root 0`.
fn describe(call: &Collective) -> String {
    let data_type = TYPES.get(usize::from(call.data_type));
    let data_type = data_type.map_or(format!("of type {}", call.data_type), |it| it.0.into());
    let root = call.root.map(|root| format!(" with root {root}"));
    let (name, elements) = (&call.name, text::thousands(call.elements));
    format!(
        "{name} of {elements} {data_type}{}",
        root.unwrap_or_default()
    )
}

fn logged<'a>(members: &[Member<'a>]) -> impl Iterator<Item = (RankId, &'a Enqueued)> {
    let members = members.iter();
    members.filter_map(|rank| Some((rank.id, rank.process.nccl.enqueued.as_ref()?)))
}

/// The first collective for which members made different calls.
pub fn calls<'a>(members: &[Member<'a>], standstill: &Standstill<'a>) -> Option<Disagreement<'a>> {
    let recent = logged(members).flat_map(|(rank, it)| {
        it.recent.iter().filter_map(move |call| {
            let id = &*it.communicators.get(call.communicator)?.id;
            Some(((call.number, id), (Signature::of(call), (rank, Some(call)))))
        })
    });
    // Logs without recent calls still have the name of each rank's last.
    let last = standstill.ranks.iter().flat_map(|(&rank, still)| {
        still.communicators().filter_map(move |it| {
            let name = Signature::named(it.last_collective.as_ref()?);
            Some(((it.collectives, &*it.id), (name, (rank, None))))
        })
    });
    let all = recent.grouped().into_iter().chain(last.grouped());
    let mut all = all.map(|(place, calls)| (place, calls.into_iter().grouped()));
    let ((number, communicator), sides) = all.find(|(_, sides)| sides.len() > 1)?;
    let is_small = sides.keys().all(|it| it.bytes <= SMALL);
    let is_proved = !sides.keys().map(|it| (it.name, it.root)).all_equal()
        || !(is_small || sides.keys().map(|it| it.bytes).all_equal());
    let sides = Vec::from_iter(sides.into_iter().map(|(signature, calls)| {
        let words = calls[0].1.map_or(signature.name.into(), describe);
        (Vec::from_iter(calls.iter().map(|it| it.0)), words)
    }));
    Some(Disagreement {
        communicator,
        odd: minority(sides.iter().map(|it| it.0.clone()).collect()),
        what: format!("made a different call from the rest as collective {number}"),
        sides,
        is_proved,
    })
}

/// Ranks that have destroyed a communicator, or exited, before a collective that others have enqueued.
pub fn departure<'a>(
    members: &[Member<'a>],
    standstill: Option<&Standstill<'a>>,
) -> Option<Disagreement<'a>> {
    let waiting = standstill.iter().flat_map(|it| it.ranks.values());
    let known = logged(members).flat_map(|(_, it)| &it.communicators);
    let counts = highest(known.chain(waiting.flat_map(Still::communicators)));
    let lags = members.iter().filter_map(|rank| {
        let enqueued = rank.process.nccl.enqueued.as_ref()?;
        let still = standstill.and_then(|it| it.ranks.get(&rank.id));
        // One that is told to end, or whose peer has died, also clears up early.
        let first_closed = match still {
            Some(_) => enqueued.open,
            None => (rank.status() == Some(Status::Code(0))).then_some(0)?,
        };
        let closed = enqueued.communicators.iter().skip(first_closed);
        let closed = closed.filter(|own| still.is_none_or(|it| it.communicator(&own.id).is_none()));
        let mut both = closed.filter_map(|own| Some((own, *counts.get(&*own.id)?)));
        Some((
            rank.id,
            both.find(|(own, most)| own.collectives < most.collectives)?,
        ))
    });
    let behind = elsewhere(lags.collect())?;
    Some(Disagreement {
        what: format!("finished, but {}", behind.what),
        is_proved: true,
        ..behind
    })
}

/// For ranks that have turned to something else, each with its own count and the highest.
pub fn elsewhere<'a>(
    lags: Vec<(RankId, (&'a Communicator, &'a Communicator))>,
) -> Option<Disagreement<'a>> {
    let &(_, (_, most)) = lags.first()?;
    let here = lags.iter().filter(|(_, (own, _))| own.id == most.id);
    let by_count = here
        .map(|(rank, (own, _))| (own.collectives, *rank))
        .grouped();
    let name = most.last_collective.as_deref().unwrap_or("collective");
    let side = |(count, ranks)| {
        let own = text::count(count, "collective");
        (
            ranks,
            format!("{own}, where others have enqueued {}", most.collectives),
        )
    };
    Some(Disagreement {
        communicator: &most.id,
        odd: by_count.values().flatten().copied().collect(),
        what: format!("never enqueued the {name} that the rest wait for"),
        sides: by_count.into_iter().map(side).collect(),
        is_proved: false,
    })
}

/// How many collectives of another communicator a rank had enqueued before and after the group of one.
struct Position {
    rank: RankId,
    before: u64,
    after: u64,
}

/// By a collective's number and communicator, and the other communicator.
fn positions<'a>(members: &[Member<'a>]) -> BTreeMap<(u64, &'a str, &'a str), Vec<Position>> {
    let mut positions = BTreeMap::<_, Vec<_>>::new();
    for (
        rank,
        Enqueued {
            communicators,
            recent,
            ..
        },
    ) in logged(members)
    {
        // Pairs of idle communicators would only take room.
        let used = BTreeSet::from_iter(recent.iter().map(|it| it.communicator));
        let mut add = |own: usize, number: u64, before: &[u64], after: &[u64]| {
            let others = communicators.iter().enumerate();
            for (index, other) in others.filter(|(index, _)| *index != own && used.contains(index))
            {
                let key = (number, &*communicators[own].id, &*other.id);
                let (before, after) = (before[index], after[index]);
                positions.entry(key).or_default().push(Position {
                    rank,
                    before,
                    after,
                });
            }
        };
        let mut counts = Vec::from_iter(communicators.iter().map(|it| it.collectives));
        // What a rank has yet to enqueue comes after all that it has.
        for (own, count) in counts.iter().enumerate() {
            add(
                own,
                count.saturating_add(1),
                &counts,
                &vec![u64::MAX; counts.len()],
            );
        }
        for group in recent.chunk_by(|one, next| one.group == next.group).rev() {
            let after = counts.clone();
            let calls = group.iter().filter(|it| it.communicator < after.len());
            for call in calls.clone().rev() {
                counts[call.communicator] = call.number.saturating_sub(1);
            }
            calls.for_each(|call| add(call.communicator, call.number, &counts, &after));
        }
    }
    positions
}

/// The first two collectives of different communicators that members enqueued in opposite orders.
pub fn order<'a>(members: &[Member<'a>]) -> Option<Disagreement<'a>> {
    let logs = BTreeMap::from_iter(logged(members));
    let find = |rank: &RankId, id: &str, number: u64| {
        let Enqueued {
            communicators,
            recent,
            ..
        } = logs[rank];
        let index = communicators.iter().position(|it| it.id == id)?;
        recent
            .iter()
            .find(|it| (it.communicator, it.number) == (index, number))
    };
    let conflicts = positions(members)
        .into_iter()
        .filter_map(|((number, own, other), all)| {
            let overtaken = all.iter().map(|it| it.after).min()?.checked_add(1)?;
            let side = |is_on_it: &dyn Fn(&Position) -> bool| {
                Vec::from_iter(all.iter().filter(|it| is_on_it(it)).map(|it| it.rank))
            };
            let (later, sooner) = (
                side(&|it| it.before >= overtaken),
                side(&|it| it.after < overtaken),
            );
            let (one, rival) = (
                find(sooner.first()?, own, number)?,
                find(later.first()?, other, overtaken)?,
            );
            // One stream runs them in turn, and a collective without a root ends for none until all have come.
            let is_in_turn = |rank| {
                let both = find(rank, own, number).zip(find(rank, other, overtaken));
                both.is_some_and(|(one, other)| {
                    one.stream == other.stream && one.root.or(other.root).is_none()
                })
            };
            let is_proved = later.iter().any(is_in_turn) && sooner.iter().any(is_in_turn);
            let one = format!("{} (collective {number} on {own})", one.name);
            let rival = format!("{} (collective {overtaken} on {other})", rival.name);
            Some(Disagreement {
                communicator: own,
                odd: minority(vec![later.clone(), sooner.clone()]),
                what: format!(
                    "took two communicators in another order than the rest, at collective {number}"
                ),
                sides: vec![
                    (sooner, format!("{one} before {rival}")),
                    (later, format!("{rival} before {one}")),
                ],
                is_proved,
            })
        });
    conflicts.min_by_key(|it| !it.is_proved)
}
