//! Follows one process's queue pairs, and notices when a send does not complete.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use fabwrap_record::log::*;
use fabwrap_record::shared::{Head, Life, PollQuestions, Probe, QpSlot, Segment};

use super::describe;
use super::direct::DirectSide;
use super::send_timings::SendTimings;
use super::sequences::Schedule;
use crate::context::Context;
use crate::process::Signs;

/// One answer could come from a poll that was interrupted just before its completion arrived.
const EMPTY_POLLS: u32 = 2;

#[derive(Default)]
pub struct Tracked {
    pub description: QueuePair,
    revision: Option<[u64; 7]>,
    pub counts: QpCounts,
    /// The send and the receive completion queue.
    queues: [u64; 2],
    pub first_seen: Time,
    pub last_post: Option<Time>,
    pub last_completion: Option<Time>,
    /// Signalled sends are outstanding, and nothing has moved since then.
    pub outstanding_since: Option<Time>,
    /// Samples that found its queue polled without result, at least `--stall` after `outstanding_since`.
    empty_polls: u32,
    pub schedule: Schedule,
    pub timings: SendTimings,
    pub direct: DirectSide,
}

#[derive(Default)]
pub struct QueuePairs {
    by_slot: BTreeMap<usize, Tracked>,
    /// Of datagram queue pairs, whose flows are filed under the serial number.
    pub ids_by_serial: BTreeMap<u32, QpId>,
    /// Completion queues that were asked about at the last sample, and when that was.
    asked: (Vec<u64>, Time),
    turn: usize,
}

impl QueuePairs {
    pub fn iter(&self) -> impl Iterator<Item = &Tracked> {
        self.by_slot.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Tracked> {
        self.by_slot.values_mut()
    }

    pub fn with_slots<'a>(
        &mut self,
        segment: Segment<'a>,
    ) -> impl Iterator<Item = (&mut Tracked, &'a QpSlot)> {
        let all = self.by_slot.iter_mut();
        all.filter_map(move |(&index, qp)| Some((qp, segment.slots.get(index)?)))
    }

    pub fn sample(
        &mut self,
        segment: Segment,
        process: ProcessId,
        last_id: &mut QpId,
        signs: &mut Signs,
        cx: &mut Context,
    ) {
        let (mut polled, asked_at) = std::mem::take(&mut self.asked);
        polled.retain(|&queue| segment.head.polls.answered(queue));
        polled.sort_unstable();
        signs.polled |= !polled.is_empty();

        let used = segment.head.status.slots_used.load(Acquire) as usize;
        for (index, slot) in segment.slots.iter().enumerate().take(used) {
            let life = slot.life.load(Acquire);
            if life != Life::Live as u8 && life != Life::Retired as u8 {
                continue;
            }
            let tracked = self.by_slot.entry(index).or_insert_with(|| {
                last_id.0 = last_id.0.wrapping_add(1);
                Tracked::new(slot, *last_id, process, cx.now)
            });
            // Its last description holds the exact number of failed posts.
            if life == Life::Retired as u8 && !tracked.description.failed_calls.is_empty() {
                tracked.revision = None;
            }
            if tracked.describe(segment.head, slot, cx) {
                signs.advanced = true;
                if tracked.description.kind == QpKind::Ud {
                    self.ids_by_serial
                        .insert(slot.serial.load(Relaxed), tracked.description.id);
                }
            }
            tracked.count(describe::counts(slot), signs, cx);
            if polled.binary_search(&tracked.queues[0]).is_ok() {
                tracked.note_empty_poll(asked_at, cx);
            }
            let stopwatch = &segment.head.status.stopwatch;
            tracked.timings.sample(stopwatch, slot, cx.now);
            if life == Life::Retired as u8 {
                stopwatch.abandon(slot);
                cx.log(NodeEvent::Closed(tracked.description.id, tracked.counts));
                cx.unlogged.queue_pairs.remove(&tracked.description.id);
                self.by_slot.remove(&index);
                slot.life.store(Life::Free as u8, Release);
                signs.advanced = true;
            }
        }
    }

    /// Asks whether queues are polled: those of overdue sends, and with `all` every other too.
    pub fn ask(&mut self, polls: &PollQuestions, all: bool, stall: Duration, now: Time) {
        let is_overdue = |qp: &&Tracked| qp.outstanding_since.is_some_and(|it| now >= it + stall);
        let overdue = self.iter().filter(is_overdue).map(|qp| qp.queues[0]);
        let others = self.iter().filter(|_| all).flat_map(|qp| qp.queues);
        let queues = overdue.chain(others).filter(|&queue| queue != 0);
        let mut queues = Vec::from_iter(queues.collect::<BTreeSet<_>>());
        // Queues that share a cell take turns.
        let cell = |queue: &u64| PollQuestions::cell_of(*queue);
        queues.sort_by_key(cell);
        self.turn = self.turn.wrapping_add(1);
        let cells = queues.chunk_by(|one, other| cell(one) == cell(other));
        let asked = Vec::from_iter(cells.map(|queues| queues[self.turn % queues.len()]));
        asked.iter().for_each(|&queue| polls.ask(queue));
        self.asked = (asked, now);
    }
}

impl Tracked {
    fn new(slot: &QpSlot, id: QpId, process: ProcessId, now: Time) -> Self {
        // An unreliable send completes when it has left, so its time says nothing of the path.
        if !matches!(describe::kind(slot), QpKind::Uc | QpKind::Ud) {
            Probe::arm(slot);
        }
        Self {
            description: QueuePair {
                id,
                process,
                ..QueuePair::default()
            },
            queues: slot.queues.each_ref().map(|queue| queue.load(Relaxed)),
            first_seen: now,
            ..Self::default()
        }
    }

    /// Logs the description if it has changed, and says whether it has.
    fn describe(&mut self, head: &Head, slot: &QpSlot, cx: &mut Context) -> bool {
        let revision = Some(describe::revision(slot));
        if std::mem::replace(&mut self.revision, revision) == revision {
            return false;
        }
        self.description = describe::queue_pair(head, slot, &self.description, cx.now);
        cx.ports
            .watch(&self.description.local, &mut cx.journal, cx.now);
        cx.log(NodeEvent::QueuePair(Box::new(self.description.clone())));
        true
    }

    fn count(&mut self, counts: QpCounts, signs: &mut Signs, cx: &mut Context) {
        let before = std::mem::replace(&mut self.counts, counts);
        if counts != before {
            cx.unlogged.queue_pairs.insert(self.description.id, counts);
        }
        let posted = counts.requests.abs_diff(before.requests);
        let sent = counts.sends_completed.abs_diff(before.sends_completed);
        let received = counts
            .receives_completed
            .abs_diff(before.receives_completed);
        // A datagram leaves, and completes, whether or not anyone gets it.
        if self.description.kind != QpKind::Ud {
            signs.bytes += counts.bytes.abs_diff(before.bytes);
            signs.events += posted.saturating_add(sent);
        }
        signs.events += received;

        if posted > 0 {
            self.note_post(cx);
        }
        if sent > 0 || received > 0 {
            self.last_completion = Some(cx.now);
            self.schedule.note_activity();
        }
        if sent > 0 {
            self.note_delivery(cx);
        }
        if !self.is_connected() || self.description.completions_unseen || counts.outstanding() == 0
        {
            (self.outstanding_since, self.empty_polls) = (None, 0);
        } else {
            self.outstanding_since.get_or_insert(cx.now);
        }
    }

    pub fn note_post(&mut self, cx: &mut Context) {
        self.last_post = Some(cx.now);
        let retransmits = cx.ports.retransmits(&self.description.local);
        self.schedule.note_post(retransmits);
    }

    /// Something has reached the peer, so any wait starts anew.
    pub fn note_delivery(&mut self, cx: &mut Context) {
        if self.is_stalled() {
            cx.log(NodeEvent::SendResumed(self.description.id));
        }
        (self.outstanding_since, self.empty_polls) = (None, 0);
    }

    fn note_empty_poll(&mut self, asked_at: Time, cx: &mut Context) {
        let is_overdue =
            |since: &Time| asked_at >= cx.awake_since.max(*since) + cx.thresholds.stall;
        let Some(since) = self.outstanding_since.filter(is_overdue) else {
            return;
        };
        self.empty_polls = self.empty_polls.saturating_add(1);
        if self.empty_polls == EMPTY_POLLS {
            cx.log(NodeEvent::SendStalled {
                queue_pair: self.description.id,
                since,
                sends: self.counts.outstanding(),
            });
        }
    }

    /// Has a peer, and has neither failed nor been told to stop.
    pub fn is_connected(&self) -> bool {
        let description = &self.description;
        let state = description.states.last();
        let working = matches!(state, Some((QpState::Rtr | QpState::Rts, _)));
        working && description.remote.is_some() && description.first_error.is_none()
    }

    pub fn dump(&self) -> QpDump {
        QpDump {
            queue_pair: self.description.id,
            counts: self.counts,
            outstanding_since: self.outstanding_since,
            last_post: self.last_post,
            last_completion: self.last_completion,
        }
    }

    pub fn is_stalled(&self) -> bool {
        self.empty_polls >= EMPTY_POLLS
    }
}
