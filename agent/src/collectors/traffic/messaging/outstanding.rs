//! Logs the operations that a process polls for without result. It takes the peer's too to tell whether that is a stall.

use std::collections::BTreeMap;

use fabwrap_record::log::*;

use super::{Sampling, envelope};
use crate::collector::TICK;

const MOST_LOGGED: usize = 48;

#[derive(Default)]
pub struct Waits {
    /// Since when the shim is asked, and when the process was last quiet.
    asking: Option<[Time; 2]>,
    logged: Vec<Outstanding>,
    ended_bytes: u64,
}

impl Waits {
    pub(super) fn sample(&mut self, sampling: &mut Sampling) {
        let (now, stall, ledger) = (
            sampling.cx.now,
            sampling.cx.thresholds.stall,
            &sampling.board.ledger,
        );
        let ended_bytes = ledger.ended_bytes();
        sampling.signs.bytes +=
            ended_bytes.abs_diff(std::mem::replace(&mut self.ended_bytes, ended_bytes));
        if sampling.is_quiet {
            self.asking.get_or_insert([now; 2])[1] = now;
        }
        // A little progress elsewhere does not end a wait.
        let has_logged = !self.logged.is_empty();
        self.asking
            .take_if(|&mut [_, quiet]| !sampling.is_quiet && (!has_logged || now >= quiet + stall));

        let mut overdue = BTreeMap::<_, Outstanding>::new();
        let confirmed = self
            .asking
            .iter()
            .flat_map(|&[asked, _]| ledger.confirmed().map(move |it| (it, asked)));
        for ((operation, [first, last]), asked) in confirmed {
            let (envelope, since, last) =
                (envelope(&operation), Time(first).max(asked), Time(last));
            sampling.signs.polled |= operation.role != Role::Worker && now.since(last) <= 2 * TICK;
            // After the agent itself was paused, `--stall` counts from the end of that pause.
            let is_logged = || {
                self.logged
                    .iter()
                    .any(|it| it.envelope == envelope && it.since == since)
            };
            if last >= since.max(sampling.cx.awake_since) + stall || is_logged() {
                let entry = overdue.entry((envelope, since)).or_insert(Outstanding {
                    envelope,
                    since,
                    operations: 0,
                    bytes: 0,
                });
                entry.operations += 1;
                entry.bytes = entry.bytes.saturating_add(operation.bytes);
            }
        }
        ledger.ask(self.asking.map(|_| now.0));

        let overdue = choose(overdue.into_values());
        let has_ended_some = self.logged.iter().any(|it| !overdue.contains(it));
        if overdue != self.logged
            && (has_ended_some || sampling.is_urgent || sampling.budget.allows(now))
        {
            self.logged = overdue.clone();
            let size = sampling.log(MessagingEvent::Outstanding(overdue));
            sampling.budget.spend(size);
        }
    }

    pub(super) fn is_for(&self, peer: WorkerAddress) -> bool {
        let mut envelopes = self.logged.iter().map(|it| it.envelope);
        envelopes.any(|it| it.to == peer && matches!(it.role, Role::Send | Role::OneSided))
    }
}

/// Picks from each role in turn, since a send proves nothing without a receive. The last one picked also gets the
/// bytes of all that are left out.
fn choose(all: impl Iterator<Item = Outstanding>) -> Vec<Outstanding> {
    let (mut all, mut turns) = (Vec::from_iter(all), BTreeMap::<_, usize>::new());
    all.sort_by_cached_key(|it| {
        *turns
            .entry(it.envelope.role)
            .and_modify(|turn| *turn += 1)
            .or_default()
    });
    for left_out in all.split_off(all.len().min(MOST_LOGGED)) {
        let last = &mut all[MOST_LOGGED - 1];
        last.bytes = last.bytes.saturating_add(left_out.bytes);
    }
    all
}
