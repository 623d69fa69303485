//! Finds a receive that nothing matches, although its peer has sent a message in its place.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{Call, CallKind, Messages, MpiHistory};
use itertools::Itertools;

use super::Waiters;
use crate::grouping::Grouping;
use crate::job::{Job, RankId};

/// A step's messages may be received out of order, so several window lengths are tried.
const WINDOWS: std::ops::RangeInclusive<u64> = 4..=8;

pub struct Mismatch {
    pub receiver: RankId,
    pub sender: RankId,
    /// As in `rank 2 awaits tag 104; rank 1 sent tag 103`.
    pub words: String,
}

#[derive(Clone, Copy, PartialEq)]
struct Envelope<'a> {
    /// Negative for any.
    tag: i32,
    /// Unknown once it is freed.
    communicator: Option<&'a str>,
}

impl Envelope<'_> {
    fn accepts(&self, sent: &Self) -> bool {
        let both = self.communicator.zip(sent.communicator);
        (self.tag < 0 || self.tag == sent.tag) && both.is_none_or(|(own, theirs)| own == theirs)
    }
}

/// The latest sends or receives, each with its number from one.
type Posted<'a> = Vec<(u64, Envelope<'a>)>;

fn posted<'a>(history: &'a MpiHistory, messages: &Messages) -> Posted<'a> {
    let latest = messages.latest.iter().rev().map(|&(tag, on)| Envelope {
        tag,
        communicator: on
            .and_then(|it| history.communicators.get(it))
            .map(String::as_str),
    });
    let mut posted = Vec::from_iter((1..=messages.count).rev().zip(latest));
    posted.reverse();
    posted
}

/// A receive and a send that are left over when the two ends' latest are paired off.
fn left_over<'a>(receives: &Posted<'a>, sends: &Posted<'a>) -> Option<[Envelope<'a>; 2]> {
    let end = receives.last()?.0.max(sends.last()?.0);
    let rests = WINDOWS.map(|length| {
        let window = |all: &Posted<'a>| {
            Vec::from_iter(all.iter().filter(|it| end - it.0 < length).map(|it| it.1))
        };
        let (mut unmet, mut stray) = (window(receives), window(sends));
        stray.retain(|sent| {
            let position = unmet.iter().position(|it| it.accepts(sent));
            position.map(|it| unmet.remove(it)).is_none()
        });
        (unmet, stray)
    });
    let (unmet, stray) = rests.min_by_key(|(unmet, stray)| unmet.len().min(stray.len()))?;
    Some([*unmet.last()?, *stray.last()?])
}

impl<'a> Waiters<'_, 'a> {
    pub(super) fn mismatches(&self, job: &Job) -> Vec<Mismatch> {
        let mut senders = None;
        let mut found = Vec::new();
        for (receiver, call) in self
            .calls()
            .filter(|it| matches!(it.1.kind, CallKind::Receive | CallKind::Wait))
        {
            let pairs = if call.any_peer && call.peers.is_empty() {
                let senders = senders.get_or_insert_with(|| self.senders());
                Vec::from_iter(
                    senders
                        .get(&receiver)
                        .and_then(|it| self.with_anyone(receiver, call, it)),
                )
            } else {
                let peers = call.peers.iter().filter_map(|it| self.by_number.get(it));
                Vec::from_iter(peers.filter_map(|&it| Some((it, self.with(receiver, call, it)?))))
            };
            found.extend(pairs.into_iter().map(|(sender, [awaited, sent])| {
                let words = |it: Envelope| {
                    let tag = if it.tag < 0 {
                        "any tag".into()
                    } else {
                        format!("tag {}", it.tag)
                    };
                    let on = it
                        .communicator
                        .filter(|_| awaited.communicator != sent.communicator);
                    on.map_or(tag.clone(), |on| format!("{tag} on {on}"))
                };
                let [to, from] = [receiver, sender].map(|it| job.rank_list([it]));
                let words = format!(
                    "{to} awaits {}; {from} sent {}",
                    words(awaited),
                    words(sent)
                );
                Mismatch {
                    receiver,
                    sender,
                    words,
                }
            }));
        }
        found
    }

    fn with(&self, receiver: RankId, call: &'a Call, sender: RankId) -> Option<[Envelope<'a>; 2]> {
        let (own, theirs) = (self.histories.get(&receiver)?, self.histories.get(&sender)?);
        // A receive from `MPI_ANY_SOURCE` may have taken any of the sender's messages.
        (own.from_anyone.count == 0).then_some(())?;
        let received = self.exchange(receiver, sender).map(|it| &it.received);
        let sent = &self.exchange(sender, receiver)?.sent;
        let (mut receives, sends) = (
            received.map_or(Vec::new(), |it| posted(own, it)),
            posted(theirs, sent),
        );
        if is_peek(call) {
            receives.push((
                receives.last().map_or(1, |it| it.0.saturating_add(1)),
                envelope(call),
            ));
        }
        let count = receives.last()?.0;
        if call.kind == CallKind::Receive {
            let is_met = sends
                .iter()
                .any(|it| it.0 >= count && envelope(call).accepts(&it.1));
            let stray = left_over(&receives, &sends).map(|it| it[1]);
            let stray = stray.or(sends.iter().find(|it| it.0 >= count).map(|it| it.1));
            return Some([
                envelope(call),
                stray.filter(|it| !is_met && sent.count >= count && !envelope(call).accepts(it))?,
            ]);
        }
        let [unmet, stray] = left_over(&receives, &sends)?;
        // Beyond what is logged, the rest of a step's messages may pair off with these.
        let is_all_logged = count.max(sent.count) <= *WINDOWS.end();
        let is_beyond_order =
            count == sent.count && (received?.tags != sent.tags || unmet.tag == stray.tag);
        let is_awaited = call.tag.is_none_or(|it| it == unmet.tag);
        (is_awaited && (is_all_logged || is_beyond_order)).then_some([unmet, stray])
    }

    /// Senders and receivers: the receiver waits in a receive, and the sender has posted the message for it.
    pub(super) fn undelivered(&self) -> BTreeSet<[RankId; 2]> {
        let receives = self
            .calls()
            .filter(|it| it.1.kind == CallKind::Receive && !is_peek(it.1));
        let found = receives.filter_map(|(receiver, call)| {
            let sender = *self.by_number.get(call.peers.iter().exactly_one().ok()?)?;
            let (own, theirs) = (self.histories.get(&receiver)?, self.histories.get(&sender)?);
            let received = &self.exchange(receiver, sender)?.received;
            let sent = &self.exchange(sender, receiver)?.sent;
            // With several envelopes, an earlier receive may have taken it.
            let all = posted(own, received)
                .into_iter()
                .chain(posted(theirs, sent));
            let is_plain = own.from_anyone.count == 0 && all.map(|it| it.1).all_equal();
            (is_plain && (1..=sent.count).contains(&received.count)).then_some([sender, receiver])
        });
        found.collect()
    }

    /// For each rank, those that have sent it something.
    fn senders(&self) -> BTreeMap<RankId, Vec<(RankId, &'a Messages)>> {
        let all = self.histories.iter().flat_map(|(&sender, history)| {
            let peers = history.peers.iter().filter(|it| it.1.sent.count > 0);
            peers.filter_map(move |(to, it)| Some((*self.by_number.get(to)?, (sender, &it.sent))))
        });
        all.grouped()
    }

    /// With `MPI_ANY_SOURCE` only the totals tell that a message lies unmatched.
    fn with_anyone(
        &self,
        receiver: RankId,
        call: &'a Call,
        senders: &[(RankId, &'a Messages)],
    ) -> Option<(RankId, [Envelope<'a>; 2])> {
        let own = self.histories.get(&receiver)?;
        let all = own
            .peers
            .iter()
            .map(|it| &it.1.received)
            .chain([&own.from_anyone]);
        let receives =
            crate::statistics::total(all.clone().map(|it| it.count).chain([is_peek(call).into()]));
        let sends = crate::statistics::total(senders.iter().map(|it| it.1.count));
        (sends >= receives && call.tag.is_some() && !own.lacks_peers).then_some(())?;
        let asked = all
            .flat_map(|it| posted(own, it))
            .map(|it| it.1)
            .chain([envelope(call)])
            .collect_vec();
        senders.iter().find_map(|&(sender, sent)| {
            let (_, last) = posted(self.histories[&sender], sent).pop()?;
            (!asked.iter().any(|it| it.accepts(&last))).then_some((sender, [envelope(call), last]))
        })
    }
}

/// It waits for a message without having posted a receive.
fn is_peek(call: &Call) -> bool {
    ["MPI_Probe", "MPI_Iprobe", "MPI_Improbe"].contains(&&*call.name)
}

fn envelope(call: &Call) -> Envelope<'_> {
    Envelope {
        tag: call.tag.unwrap_or(-1),
        communicator: call.communicator.as_deref(),
    }
}
