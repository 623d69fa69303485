//! Folds the lines on one RDMA port: its facts, its outages and its counters.

use std::time::Duration;

use fabwrap_record::log::{Counter, Gid, GidEntry, PortCounts, PortFacts, Time};

/// Bytes. Management and the set-up of connections send less.
const BUSY: u64 = 1 << 20;
/// The counters for which an average over a long run would hide a burst.
const BURSTY: [Counter; 3] = [
    Counter::SymbolErrors,
    Counter::ReceiveErrors,
    Counter::Retransmits,
];

/// How much a counter grew, and in what time.
pub type Rise = (u64, Duration);

#[derive(Default)]
pub struct PortLog {
    pub first_seen: Time,
    /// The latest. Absent if their line was lost.
    pub facts: Option<PortFacts>,
    /// Every address that the port has had.
    pub addresses: Vec<Gid>,
    /// Entries of its GID table that have since changed or gone.
    pub lost_gids: Vec<GidEntry>,
    pub counts: PortCounts,
    pub counted_at: Time,
    /// The last time that its link went down lies between these.
    pub went_down: Option<[Time; 2]>,
    /// When its counters first showed traffic.
    pub busy_since: Option<Time>,
    pub(super) bursts: [Rise; BURSTY.len()],
}

impl PortLog {
    pub(super) fn add_counts(&mut self, at: Time, counts: PortCounts) {
        let before = self.growth(Counter::LinkDowns).unwrap_or(0);
        let earlier = std::mem::replace(&mut self.counts, counts);
        let length = at.since(self.counted_at.max(self.first_seen));
        for (counter, burst) in BURSTY.iter().zip(&mut self.bursts) {
            let [old, new] =
                [&earlier, &self.counts].map(|it| *it.growth.get(counter).unwrap_or(&0));
            *burst = (new.saturating_sub(old), length).max(*burst);
        }
        if self.growth(Counter::BytesSent) >= Some(BUSY) {
            self.busy_since.get_or_insert(at);
        }
        if self.growth(Counter::LinkDowns) > Some(before) {
            self.went_down = Some([self.counted_at.max(self.first_seen), at]);
        }
        self.counted_at = at;
    }

    pub(super) fn add_facts(&mut self, at: Time, facts: PortFacts) {
        if self.facts.as_ref().is_some_and(PortFacts::is_active) && !facts.is_active() {
            self.went_down = Some([self.counted_at.max(self.first_seen), at]);
        }
        let before = self.facts.take().into_iter().flat_map(|it| it.gids);
        let key = |entry: &GidEntry| (entry.index, entry.gid);
        let is_gone = |old: &GidEntry| facts.gids.iter().all(|now| key(now) != key(old));
        self.lost_gids.extend(before.filter(is_gone));
        for entry in &facts.gids {
            if !self.addresses.contains(&entry.gid) {
                self.addresses.push(entry.gid);
            }
        }
        self.facts = Some(facts);
    }

    /// The most that it grew between two lines, which are at most ten minutes apart while there is traffic.
    pub fn burst(&self, counter: Counter) -> Option<Rise> {
        Some(self.bursts[BURSTY.iter().position(|&it| it == counter)?])
    }

    /// The time for which its counters were followed.
    pub fn watched(&self) -> Duration {
        self.counted_at.since(self.first_seen)
    }

    pub fn growth(&self, counter: Counter) -> Option<u64> {
        self.counts.growth.get(&counter).copied()
    }
}
