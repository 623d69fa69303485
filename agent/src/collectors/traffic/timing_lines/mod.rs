//! Chooses which of a node's send timings go into its log.
//!
//! All do while the allowance lasts. But one window of 500 unsteady connections takes ten minutes of
//! it, and a verdict needs three. So part of it is kept for the few whose timings have changed most.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_record::log::*;

use super::send_timings::{Figures, SendTimings, median};
use crate::budget::Budget;

const WINDOW: Duration = Duration::from_secs(4);
/// The smallest factor at which a rule calls a link slow.
const LEAST_CHANGE: f64 = 1.35;
/// Queue pairs picked in one window. This many show whether a fault is a pair's or a host's.
const MOST_FOLLOWED: usize = 16;
/// With fewer series of one size, a node's median is no steadier than they are.
const FEWEST_FOR_MEDIAN: usize = 8;

pub struct TimingLines {
    window_began: Time,
    for_all: Budget,
    for_changes: Budget,
    /// As last logged.
    medians: BTreeMap<Traffic, Figures>,
}

impl TimingLines {
    pub fn new(now: Time) -> Self {
        let allowance::Allowance { burst, per_second } = allowance::SEND_TIMINGS;
        Self {
            window_began: now,
            for_all: Budget::new(burst - burst / 5, per_second / 2),
            for_changes: Budget::new(burst / 5, per_second / 2),
            medians: BTreeMap::new(),
        }
    }

    /// `log` returns the line's size.
    pub fn sample<'q>(
        &mut self,
        now: Time,
        all: impl Iterator<Item = (QpId, &'q mut SendTimings)>,
        log: impl FnOnce(NodeEvent) -> usize,
    ) {
        if now < self.window_began + WINDOW {
            return;
        }
        self.window_began = now;
        let mut all = Vec::from_iter(all);
        all.retain_mut(|(_, it)| it.close_window());
        let (has_room, has_reserve) = (self.for_all.allows(now), self.for_changes.allows(now));
        let mut line = Vec::new();
        if has_room || has_reserve {
            line.extend(self.changed_medians(&all));
        }
        if !has_room && has_reserve {
            self.follow_changes(&mut all);
        }
        for (id, timings) in all {
            if timings.is_followed() || has_room {
                line.extend(timings.take(id));
            }
        }
        if !line.is_empty() {
            let size = log(NodeEvent::SendTimings(line));
            match has_room {
                true => self.for_all.spend(size),
                false => self.for_changes.spend(size),
            }
        }
    }

    /// They tell a reader how the timings that are left out have moved.
    fn changed_medians(&mut self, all: &[(QpId, &mut SendTimings)]) -> Vec<SendTiming> {
        let mut by_traffic = BTreeMap::<_, Vec<_>>::new();
        for (traffic, figures) in all.iter().flat_map(|(_, it)| it.typical()) {
            by_traffic.entry(traffic).or_default().push(figures);
        }
        by_traffic.retain(|_, all| all.len() >= FEWEST_FOR_MEDIAN);
        let changed = by_traffic.into_iter().filter_map(|(traffic, all)| {
            let (now @ [at_least, at_most], known) = (median(all), self.medians.get(&traffic));
            if known.is_some_and(|&[_, known]| at_most.abs_diff(known) <= known / 8) {
                return None;
            }
            self.medians.insert(traffic, now);
            Some(SendTiming {
                queue_pair: QpId::MEDIAN,
                traffic,
                at_least,
                at_most,
            })
        });
        changed.collect()
    }

    /// The emptier the reserve, the larger a change has to be. So noise cannot spend what a fault will need.
    fn follow_changes(&self, all: &mut [(QpId, &mut SendTimings)]) {
        let least = LEAST_CHANGE / self.for_changes.share_left();
        let changes = all.iter_mut().map(|(_, it)| (it.change(&self.medians), it));
        let mut news = Vec::from_iter(changes.filter(|(it, qp)| *it >= least && !qp.is_followed()));
        news.sort_by(|one, other| other.0.total_cmp(&one.0));
        for (_, timings) in news.into_iter().take(MOST_FOLLOWED) {
            timings.follow();
        }
    }
}
