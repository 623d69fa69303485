//! Reads the packet sequence numbers of queue pairs that have gone quiet.
//!
//! When an unsignalled send is lost, neither end waits for a completion, and only the two ends'
//! numbers show it. A reading can cost a firmware command, so busy queue pairs are never read,
//! quiet ones ever more rarely, and all within budgets.

use std::collections::HashMap;
use std::time::Duration;

use fabwrap_node::rdma::Netlink;
use fabwrap_record::log::allowance::{self, SEQUENCE_BYTES};
use fabwrap_record::log::{NodeEvent, Psn, QpKind, QueuePair, Resends, Sequence, Time};

use super::queue_pairs::Tracked;
use crate::budget::Budget;
use crate::context::Context;

/// Readings in a row, whatever the budget, once a series has begun: two show that a number stands
/// still, and the last comes after `--stall`.
const SERIES: u32 = 3;
const GAP: Duration = Duration::from_millis(1200);
const MOST_PER_TICK: usize = 128;

/// When one queue pair is read.
#[derive(Default)]
pub struct Schedule {
    active: bool,
    quiet_since: Option<Time>,
    /// Readings left in the current series, and when the next is due.
    series: Option<(u32, Time)>,
    last_reading: Option<Time>,
    requested: bool,
    /// A series has been spent on a suspicion since the queue pair went quiet.
    suspected: bool,
    retransmits_at_last_post: Resends,
    /// The furthest that the send number has come since the last post.
    furthest: Option<Psn>,
}

impl Schedule {
    pub fn note_activity(&mut self) {
        self.active = true;
    }

    pub fn note_post(&mut self, retransmits: Resends) {
        self.retransmits_at_last_post = retransmits;
        (self.active, self.furthest) = (true, None);
    }

    pub fn request(&mut self) {
        self.requested = true;
    }
}

pub struct Sequences {
    netlink: Netlink,
    /// Failed readings by device. `None` once a reading has worked.
    failures: HashMap<String, Option<u32>>,
    /// For queue pairs that are merely quiet, which a large healthy job soon uses up.
    routine: Budget,
    /// For those that give cause for suspicion, here or at their peer.
    urgent: Budget,
}

impl Sequences {
    pub fn new() -> Self {
        Self {
            netlink: Netlink::default(),
            failures: HashMap::new(),
            routine: Budget::of(allowance::SEQUENCES),
            urgent: Budget::new(2048 * SEQUENCE_BYTES as u32, SEQUENCE_BYTES as u32),
        }
    }

    pub fn sample<'a>(
        &mut self,
        queue_pairs: impl Iterator<Item = &'a mut Tracked>,
        cx: &mut Context,
    ) {
        let mut readings = Vec::new();
        let mut attempts = 0;
        for qp in queue_pairs.filter(|qp| qp.description.kind == QpKind::Rc && qp.is_connected()) {
            if qp.description.direct.is_some_and(|direct| direct.devx) {
                readings.extend(self.query_through_rank(qp, cx));
            } else if attempts < MOST_PER_TICK && self.is_due(qp, cx) {
                attempts += 1;
                let QueuePair { local, number, .. } = &qp.description;
                let numbers = self.netlink.sequence_numbers(local, *number);
                readings.extend(self.take_numbers(qp, numbers, cx));
            }
        }
        if !readings.is_empty() {
            cx.log(NodeEvent::Sequences(readings));
        }
    }

    /// The kernel does not follow DEVX commands, so only the rank can ask, and its answer comes later.
    fn query_through_rank(&mut self, qp: &mut Tracked, cx: &mut Context) -> Option<Sequence> {
        let answer = qp.direct.query.as_mut()?.answer.take();
        let is_due = self.is_due(qp, cx);
        qp.direct.query.as_mut()?.wanted |= is_due;
        let mut reading = self.take_numbers(qp, answer?, cx)?;
        // Such a queue pair need not add to the port's counters, so their standing still says nothing.
        if !reading.resends.any() {
            reading.resends = Resends::default();
        }
        Some(reading)
    }

    fn is_due(&mut self, qp: &mut Tracked, cx: &mut Context) -> bool {
        let stall = cx.thresholds.stall;
        let (outstanding, stalled) = (qp.outstanding_since.is_some(), qp.is_stalled());
        let totals = cx.ports.retransmits(&qp.description.local);
        let schedule = &mut qp.schedule;
        if std::mem::take(&mut schedule.active) {
            (schedule.quiet_since, schedule.series, schedule.suspected) =
                (Some(cx.now), None, false);
            // One more reading shows that numbers which stood still have moved.
            return schedule.last_reading.take().is_some();
        }
        let quiet_since = *schedule.quiet_since.get_or_insert(cx.now);
        let quiet = cx.now.since(quiet_since);
        let resent = totals.since(schedule.retransmits_at_last_post).any();
        let suspicious = (outstanding || resent) && !schedule.suspected && quiet >= stall * 2 / 5;

        if schedule.series.is_none() {
            let requested = std::mem::take(&mut schedule.requested);
            if (requested || suspicious) && self.urgent.allows(cx.now) {
                self.urgent.spend(SERIES as usize * SEQUENCE_BYTES);
                (schedule.series, schedule.suspected) = (Some((SERIES, cx.now)), true);
            } else if schedule.last_reading.is_none()
                && quiet >= stall * 2 / 5
                && self.routine.allows(cx.now)
            {
                self.routine.spend(SERIES as usize * SEQUENCE_BYTES);
                schedule.series = Some((SERIES, cx.now));
            }
        }
        let due = match (schedule.series, schedule.last_reading) {
            (Some((left, due)), _) if cx.now >= due => {
                let next = if left == 2 {
                    (cx.now + GAP).max(quiet_since + stall)
                } else {
                    cx.now + GAP
                };
                schedule.series = (left > 1).then_some((left - 1, next));
                true
            }
            // A slow transfer shows that it moves only through readings, so these go on steadily.
            (None, Some(last)) if outstanding && !stalled => {
                cx.now >= last + stall / 2 && pay(&mut self.urgent, cx.now)
            }
            (None, Some(last)) => {
                let budget = if schedule.suspected {
                    &mut self.urgent
                } else {
                    &mut self.routine
                };
                quiet >= last.since(quiet_since) * 2 && pay(budget, cx.now)
            }
            _ => false,
        };
        if due {
            schedule.last_reading = Some(cx.now);
        }
        due
    }

    fn take_numbers(
        &mut self,
        qp: &mut Tracked,
        numbers: Option<(Psn, Psn)>,
        cx: &mut Context,
    ) -> Option<Sequence> {
        let description = &qp.description;
        self.note_outcome(&description.local.device, numbers.is_some(), cx);
        let (send, expect) = numbers?;
        let totals = cx.ports.fresh_retransmits(&description.local, cx.now);
        let reading = Sequence {
            queue_pair: description.id,
            send,
            expect,
            last_post: qp.last_post.unwrap_or(qp.first_seen),
            resends: totals.since(qp.schedule.retransmits_at_last_post),
        };
        // A retransmit moves the number back and forth again. Only a new highest one is progress, as in
        // one large message that takes longer than `--stall`.
        let furthest = qp.schedule.furthest.get_or_insert(send);
        if send.ahead_of(*furthest).is_some() {
            *furthest = send;
            qp.note_delivery(cx);
        }
        Some(reading)
    }

    /// One failure may be a queue pair that was just destroyed. A device that never answers is a blind spot.
    fn note_outcome(&mut self, device: &str, worked: bool, cx: &mut Context) {
        let failures = self.failures.entry(device.into()).or_insert(Some(0));
        *failures = failures
            .filter(|_| !worked)
            .map(|count| count.saturating_add(1));
        if *failures == Some(SERIES) {
            let what = format!(
                "the kernel gives no packet sequence numbers for {device}, so a lost unsignalled send would go unnoticed"
            );
            cx.log(NodeEvent::Unobserved(what));
        }
    }
}

fn pay(budget: &mut Budget, now: Time) -> bool {
    let allowed = budget.allows(now);
    budget.spend(usize::from(allowed) * SEQUENCE_BYTES);
    allowed
}
