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
use crate::statistics::total;
use agreement::Disagreement;
use channels::Channels;
pub use turns::Turn;

pub enum Holdup<'a> {
    /// Collectives are still going through, too small to show as progress.
    None,
    Disagreement(Disagreement<'a>),
    /// Their CPUs do something else, or cannot run.
    Absent {
        ranks: BTreeSet<RankId>,
        turn: Option<Turn>,
        /// The rest wait for more than a barrier, or a server's broadcast of its next request.
        is_mid_step: bool,
    },
    /// All have enqueued their part or wait for their GPU, and one GPU has not done it.
    Gpu {
        /// Without it, any rank's may be the one.
        turn: Option<Turn>,
        /// A rank that is behind may be working alone.
        may_work: bool,
    },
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
        let mut calls = agreement::calls(members, standstill);
        let mut departure = agreement::departure(members, Some(standstill));
        let mut order = agreement::order(members);
        let proved = [&mut calls, &mut departure, &mut order]
            .into_iter()
            .find_map(|it| it.take_if(|it| it.is_proved));
        if let Some(proved) = proved {
            return Some(Self::Disagreement(proved));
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
        let turn = events::find(job, standstill, &counts)
            .or_else(|| turns::find(job, standstill, &channels));
        let inquiry = Inquiry {
            job,
            standstill,
            counts,
            turn,
        };
        let ranks = inquiry.absent();
        if !ranks.is_empty() {
            let is_mid_step = ranks
                .iter()
                .any(|rank| inquiry.is_mid_step(&standstill.ranks[rank]));
            let turn = inquiry.turn;
            return Some(Self::Absent {
                ranks,
                turn,
                is_mid_step,
            });
        }
        // Different orders on different streams mostly work, so they count only if nobody else is named.
        let order = order.filter(|_| !inquiry.turn.as_ref().is_some_and(|it| it.is_one_place));
        if let Some(likely) = calls.or_else(|| inquiry.elsewhere()).or(order) {
            return Some(Self::Disagreement(likely));
        }
        let may_work = inquiry.may_work();
        let turn = inquiry.turn;
        Some(Self::Gpu { turn, may_work })
    }
}

/// Looks at what the suspects' CPUs do. The suspects are the ranks whose turn it is, or all if that
/// is not known.
struct Inquiry<'s, 'a> {
    job: &'s Job<'a>,
    standstill: &'s Standstill<'a>,
    counts: Counts<'a>,
    turn: Option<Turn>,
}

impl<'a> Inquiry<'_, 'a> {
    fn asked(&self) -> impl Iterator<Item = (RankId, &Still<'a>)> {
        let all = self
            .standstill
            .ranks
            .iter()
            .map(|(&rank, still)| (rank, still));
        all.filter(|(rank, _)| self.turn.as_ref().is_none_or(|it| it.ranks.contains(rank)))
    }

    /// The communicators on which it is behind: its own state of each, and that of the member that
    /// is furthest ahead.
    fn lags(
        &self,
        still: &Still<'a>,
    ) -> impl Iterator<Item = (&'a Communicator, &'a Communicator)> {
        let both = still
            .communicators()
            .filter_map(|own| Some((own, *self.counts.get(&*own.id)?)));
        both.filter(|(own, most)| own.collectives < most.collectives)
    }

    fn is_behind(&self, still: &Still<'a>) -> bool {
        self.lags(still).next().is_some()
    }

    fn absent(&self) -> BTreeSet<RankId> {
        // Sends and receives are not counted, so others may wait for one from a rank that is not behind.
        let mut waiters = self
            .standstill
            .ranks
            .values()
            .filter(|it| it.waits_for_nccl());
        let is_counted = waiters.all(|it| {
            it.last_call()
                .is_some_and(|it| it.kind == CallKind::Collective)
        });
        let may_be_awaited =
            |it: &Still<'a>| self.is_behind(it) || !is_counted || it.activity == Activity::UsingGpu;
        let absent = self
            .asked()
            .filter(|(_, it)| !it.waits() && may_be_awaited(it));
        let mut absent = Vec::from_iter(absent.map(|it| it.0));
        // The traffic's timing can mislead, where a rank that works alone and has not enqueued its part is a
        // fact. One that sleeps or spins may be waiting unseen.
        if absent.is_empty() {
            let works = |it: &Still| matches!(it.activity, Activity::UsingGpu | Activity::Io);
            let all = self.standstill.ranks.iter();
            let busy = all.filter(|(_, it)| works(it) && self.is_behind(it));
            absent.extend(busy.map(|it| *it.0));
        }
        let frozen = self
            .standstill
            .ranks
            .iter()
            .filter(|(_, it)| it.activity.is_frozen());
        absent.into_iter().chain(frozen.map(|it| *it.0)).collect()
    }

    /// By the collectives that others have enqueued and `absent` has not. PyTorch's barrier is an
    /// all-reduce of one element.
    fn is_mid_step(&self, absent: &Still<'a>) -> bool {
        let own = BTreeMap::from_iter(self.lags(absent).map(|(own, _)| (&own.id, own.collectives)));
        let mut logs = self
            .standstill
            .ranks
            .keys()
            .flat_map(|&rank| &self.job[rank].process.nccl.enqueued);
        logs.any(|log| {
            let awaited = log.recent.iter().filter(|call| {
                let reached = log
                    .communicators
                    .get(call.communicator)
                    .and_then(|it| own.get(&it.id));
                reached.is_some_and(|&it| it < call.number) && call.root.is_none()
            });
            total(awaited.map(|call| call.elements)) > 1
        })
    }

    fn elsewhere(&self) -> Option<Disagreement<'a>> {
        let ranks = self.asked().filter(|(_, still)| still.waits_elsewhere());
        let lags = ranks.filter_map(|(rank, still)| Some((rank, self.lags(still).next()?)));
        agreement::elsewhere(lags.collect())
    }

    fn may_work(&self) -> bool {
        let behind = self
            .asked()
            .filter(|(_, it)| self.is_behind(it) && it.may_work_alone);
        (1..=self.standstill.ranks.len() / 2).contains(&behind.count())
    }
}
