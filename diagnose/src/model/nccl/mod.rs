//! Who holds up NCCL when a step stands still.
//!
//! NCCL's calls only enqueue, and each CPU runs ahead of its GPU until its own next synchronisation.
//! So a rank's last call and its count of calls blame nobody by themselves. They say what the ranks
//! disagree on; the traffic says whose turn it is; and only then does that rank's CPU say why.

pub mod agreement;
mod channels;
mod events;
mod turns;

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{CallKind, Communicator};

use super::standstill::{Standstill, Still};
use super::{Activity, Link};
use crate::job::{Job, Member, RankId};
use agreement::Disagreement;
use channels::Channels;
pub use turns::Turn;

pub enum Holdup<'a> {
    /// Collectives are still going through, too small to show as progress.
    None,
    Disagreement(Disagreement<'a>),
    /// Their CPUs do something else, or cannot run.
    Absent(BTreeSet<RankId>, Option<Turn>),
    /// All have enqueued their part or wait for their GPU, and the GPU of one of these has not done it.
    Gpu {
        turn: Turn,
        /// One of them may be working alone, in CUDA calls that are not seen to return.
        may_work: bool,
    },
    /// Any rank's GPU may be the one.
    Unknown,
}

/// The most collectives that any member has enqueued, by communicator.
type Counts<'a> = BTreeMap<&'a str, &'a Communicator>;

fn highest<'a>(all: impl Iterator<Item = &'a Communicator>) -> Counts<'a> {
    let mut highest = Counts::new();
    for it in all.filter(|it| it.is_nccl()) {
        let known = highest.entry(&it.id).or_insert(it);
        *known = std::cmp::max_by_key(*known, it, |it| it.collectives);
    }
    highest
}

impl<'a> Holdup<'a> {
    /// `None` if no rank waits for what it has enqueued, so that the calls that they are in tell all.
    pub fn of(
        job: &'a Job<'a>,
        members: &'a [Member<'a>],
        links: &[Link<'a>],
        standstill: &Standstill<'a>,
    ) -> Option<Self> {
        if !standstill.waits_for_nccl() || standstill.may_be_setting_up() {
            return None;
        }
        let channels = Channels::of(job, links, standstill);
        if channels.are_moving {
            return Some(Self::None);
        }
        if let Some(proved) = agreement::calls(members, standstill) {
            return Some(Self::Disagreement(proved));
        }
        if let Some(left) = agreement::departure(members, Some(standstill)) {
            return Some(Self::Disagreement(left));
        }
        let left_unseen = |rank: &Member| {
            rank.communicates()
                && !standstill.ranks.contains_key(&rank.id)
                && rank.process.nccl.enqueued.is_none()
        };
        if members.iter().any(left_unseen) {
            return None;
        }

        let counts = highest(standstill.ranks.values().flat_map(Still::communicators));
        let turn = events::find(job, standstill, &counts).or_else(|| turns::find(job, &channels));
        let order = agreement::order(members);
        if order.as_ref().is_some_and(|it| it.is_proved) {
            return order.map(Self::Disagreement);
        }
        let is_asked = |rank: &RankId| turn.as_ref().is_none_or(|it| it.ranks.contains(rank));
        let lag = |still: &Still<'a>| {
            let mut own = still.communicators();
            own.find_map(|own| {
                let most = *counts.get(&*own.id)?;
                (own.collectives < most.collectives).then_some((own, most))
            })
        };
        // Sends and receives are not counted, so a rank may owe one without being behind.
        let mut waiters = standstill.ranks.values().filter(|it| it.waits_for_nccl());
        let is_counted = waiters.all(|it| {
            it.last_call()
                .is_some_and(|it| it.kind == CallKind::Collective)
        });
        let is_absent = |(rank, still): &(&RankId, &Still<'a>)| {
            let may_owe =
                lag(still).is_some() || !is_counted || still.activity == Activity::UsingGpu;
            still.activity.is_frozen() || (!still.waits() && may_owe && is_asked(rank))
        };
        let absent = standstill.ranks.iter().filter(|it| is_absent(it));
        let absent = BTreeSet::from_iter(absent.map(|(&rank, _)| rank));
        if !absent.is_empty() {
            return Some(Self::Absent(absent, turn));
        }

        let asked = || standstill.ranks.iter().filter(|(rank, _)| is_asked(rank));
        let elsewhere = asked().filter(|(_, still)| still.waits_elsewhere());
        let elsewhere = elsewhere.filter_map(|(&rank, still)| Some((rank, lag(still)?)));
        if let Some(it) = agreement::elsewhere(elsewhere.collect()) {
            return Some(Self::Disagreement(it));
        }
        // Different orders on different streams mostly work, so they count only if nobody else is named.
        let may_work = asked().any(|(_, it)| lag(it).is_some() && !it.surely_waits_for_gpu());
        Some(match (turn, order) {
            (Some(turn), order) if turn.is_one_place || order.is_none() => {
                Self::Gpu { turn, may_work }
            }
            (_, Some(order)) => Self::Disagreement(order),
            _ => Self::Unknown,
        })
    }
}
