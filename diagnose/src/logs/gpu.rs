//! Folds a node's lines on its GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabwrap_record::log::{CLOCK_WINDOW, Gpu, GpuClock, GpuCounter, GpuEvent, GpuId, Time};

/// An Xid that comes again within this time belongs to the same incident.
const SAME_INCIDENT: Duration = Duration::from_secs(60);
const MOST_CLOCKS: usize = 32;

/// Something happened after the first time, and was last seen at the second.
pub type Between = [Time; 2];

/// Those of one node.
#[derive(Default)]
pub struct GpuLogs {
    pub each: BTreeMap<GpuId, GpuLog>,
    /// Since when the driver does not answer.
    pub silent_since: Option<Time>,
}

#[derive(Default)]
pub struct GpuLog {
    /// The latest.
    pub gpu: Gpu,
    /// Absent if only an Xid has told of it.
    pub first_seen: Option<Time>,
    first_counts: BTreeMap<GpuCounter, u64>,
    pub most_nvlinks: Option<u32>,
    changes: BTreeMap<GpuPart, Between>,
    pub xids: BTreeMap<u32, Between>,
    /// The latest, each with the time from which it held.
    pub clocks: Vec<(Time, GpuClock)>,
    pub has_unknown_users: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GpuPart {
    Presence,
    Needs,
    Nvlinks,
    Count(GpuCounter),
}

impl GpuLogs {
    pub(super) fn apply(&mut self, at: Time, event: GpuEvent) {
        match event {
            GpuEvent::Health(after, gpu) => self.of(gpu.id).add_health([after, at], *gpu),
            GpuEvent::Clocks(clocks) => {
                for (id, clock) in clocks {
                    let clocks = &mut self.of(id).clocks;
                    clocks.drain(..clocks.len().saturating_sub(MOST_CLOCKS - 1));
                    clocks.push((at - CLOCK_WINDOW, clock));
                }
            }
            GpuEvent::UnknownUsers(id) => self.of(id).has_unknown_users = true,
            GpuEvent::Xid(id, xid) => {
                let [first, last] = self.of(id).xids.entry(xid).or_insert([at; 2]);
                if at > *last + SAME_INCIDENT {
                    *first = at;
                }
                *last = at;
            }
            GpuEvent::Silent(since) => self.silent_since = Some(since),
            GpuEvent::Answers => self.silent_since = None,
            GpuEvent::Uses(..) => {}
        }
    }

    fn of(&mut self, id: GpuId) -> &mut GpuLog {
        self.each.entry(id).or_insert_with(|| GpuLog {
            gpu: Gpu {
                id,
                number: id.0,
                ..Gpu::default()
            },
            ..GpuLog::default()
        })
    }
}

impl GpuLog {
    fn add_health(&mut self, when: Between, mut gpu: Gpu) {
        let old = &self.gpu;
        let mut changed = BTreeSet::new();
        changed.extend((gpu.is_lost != old.is_lost).then_some(GpuPart::Presence));
        changed.extend((gpu.needs != old.needs).then_some(GpuPart::Needs));
        changed.extend((gpu.nvlinks != old.nvlinks).then_some(GpuPart::Nvlinks));
        for (&counter, &count) in &gpu.counts {
            self.first_counts.entry(counter).or_insert(count);
            let has_grown = old.counts.get(&counter).is_some_and(|&it| it < count);
            changed.extend(has_grown.then_some(GpuPart::Count(counter)));
        }
        self.changes
            .extend(changed.into_iter().map(|it| (it, when)));
        // A query may fail for a while.
        for (&counter, &count) in &old.counts {
            gpu.counts.entry(counter).or_insert(count);
        }
        gpu.pcie_lanes = gpu.pcie_lanes.or(old.pcie_lanes);
        self.most_nvlinks = self.most_nvlinks.max(gpu.nvlinks);
        self.first_seen.get_or_insert(when[1]);
        self.gpu = gpu;
    }

    /// Since it was first read. A counter is logged each time its growth doubles, so the true
    /// growth may be twice this.
    pub fn growth(&self, counter: GpuCounter) -> Option<u64> {
        let first = self.first_counts.get(&counter)?;
        Some(self.gpu.counts.get(&counter)?.saturating_sub(*first))
    }

    /// When that part of its health last changed.
    pub fn changed(&self, part: GpuPart) -> Option<Between> {
        self.changes.get(&part).copied()
    }

    pub fn clock(&self) -> Option<GpuClock> {
        Some(self.clocks.last()?.1)
    }

    /// The first reading also stands for the time before it.
    pub fn clock_at(&self, at: Time) -> Option<GpuClock> {
        let known = self.clocks.partition_point(|it| it.0 <= at);
        Some(self.clocks.get(known.saturating_sub(1))?.1)
    }
}
