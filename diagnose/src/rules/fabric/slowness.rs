//! Whether one connection is slow beside like ones, and since when.
//!
//! Throughput cannot tell, since in a synchronous job all pairs move the same bytes a second. The
//! least that the suspect's sends took is held against the most that the others' took, so a rank
//! that polls late can neither feign slowness nor cause it to be seen elsewhere.

use fabwrap_record::log::{STEADY_WINDOWS, Time, Traffic};

use super::like::median;
use crate::job::{Connection, PortName};
use crate::logs::Window;

/// How many times as long as like pairs. Healthy pairs that share links differ by less.
pub const SLOW: u64 = 2;
const MOST_COMPARED: usize = 31;
/// A burst this many times smaller than others may spend most of its time queued behind one of them.
const DWARFED: u64 = 8;

/// One connection's sends, or its reads.
pub struct Series<'j, 'a> {
    pub connection: &'j Connection<'a>,
    /// In the direction of the data.
    pub ports: [PortName<'a>; 2],
    pub is_read: bool,
}

pub struct Slow<'j, 'a> {
    pub connection: &'j Connection<'a>,
    pub ports: [PortName<'a>; 2],
    pub size: u64,
    pub since: Time,
    /// How many windows were slow, and when enough had been to prove it.
    pub windows: usize,
    pub proved: Option<Time>,
    pub is_over: bool,
    /// Picoseconds a byte.
    pub pace: u64,
    pub usual: u64,
    pub earlier: Option<u64>,
    pub is_noisy: bool,
}

/// One window of one size, beside like pairs'.
#[derive(Clone, Copy)]
struct Reading<'a> {
    time: Time,
    size: u64,
    window: &'a Window,
    /// Like pairs' pace, and the size that they had it at, which may be smaller.
    usual: u64,
    usual_size: u64,
}

impl Reading<'_> {
    fn is_slow(&self) -> bool {
        self.window.at_least / SLOW >= self.usual
    }

    /// Beyond doubt. Smaller bursts' pace flatters a large one, since much of their time is latency,
    /// so this holds the whole time of one against that of the other.
    fn is_fast(&self) -> bool {
        (self.window.at_least / SLOW).saturating_mul(self.size)
            < self.usual.saturating_mul(self.usual_size)
    }

    /// Latency may hide a low rate in a smaller burst, which then has to be fast by the larger one's yardstick.
    fn refutes(&self, slow: &Self) -> bool {
        self.size >= slow.size
            || !Self {
                usual: slow.usual,
                ..*self
            }
            .is_slow()
    }
}

impl<'a> Series<'_, 'a> {
    /// Smallest first.
    pub fn by_size(&self) -> impl DoubleEndedIterator<Item = (u64, &'a [Window])> + use<'a> {
        let (paces, is_read) = (self.connection.from.qp.paces.iter(), self.is_read);
        let own = paces.filter(move |(traffic, _)| traffic.is_read == is_read);
        own.map(|(traffic, windows)| (traffic.size, windows.as_slice()))
    }

    fn time(&self, window: &Window) -> Time {
        self.connection.from.node.time(window.end)
    }

    /// The most that its sends of one size took in the windows up to then. A pace holds until the next is logged.
    fn paces_at(&self, size: u64, time: Time) -> impl Iterator<Item = u64> {
        let is_read = self.is_read;
        let windows = self.connection.from.qp.paces.of(Traffic { size, is_read });
        let known = windows
            .partition_point(|window| self.time(window) <= time)
            .max(1);
        windows
            .iter()
            .take(known)
            .skip(known.saturating_sub(STEADY_WINDOWS))
            .map(|window| window.at_most)
    }

    pub fn windows(&self) -> impl Iterator<Item = &Window> {
        self.by_size().flat_map(|(_, windows)| windows)
    }

    fn hosts_shared_with(&self, other: &Self) -> usize {
        self.ports
            .iter()
            .filter(|own| other.ports.iter().any(|theirs| own.host == theirs.host))
            .count()
    }
}

pub fn compared<'g, 'j, 'a>(
    group: &'g [Series<'j, 'a>],
) -> impl Iterator<Item = &'g Series<'j, 'a>> {
    group.iter().step_by(group.len().div_ceil(MOST_COMPARED))
}

/// In order of time.
fn readings<'a>(series: &Series<'_, 'a>, group: &[Series<'_, 'a>]) -> Vec<Reading<'a>> {
    let others: Vec<_> = compared(group)
        .map(|other| (other, series.hosts_shared_with(other)))
        .collect();
    let sharing = |most: usize| {
        others
            .iter()
            .filter(move |(_, shared)| *shared <= most)
            .map(|(other, _)| other)
    };
    let largest = |at_most: u64, windows: usize| {
        let sizes = sharing(0).flat_map(|other| other.by_size());
        let fitting = sizes.filter(|(size, all)| *size <= at_most && all.len() >= windows);
        fitting.map(|(size, _)| size).max()
    };
    let giant = largest(u64::MAX, 1).unwrap_or(0);
    let mut readings = Vec::new();
    for (size, windows) in series.by_size() {
        // Smaller bursts take longer for each byte, so they are a yardstick that errs on the safe side.
        // A size that the others seldom reach is that of their unlucky moments.
        let Some(like) = largest(size, STEADY_WINDOWS).or_else(|| largest(size, 1)) else {
            continue;
        };
        for (time, window) in windows.iter().map(|window| (series.time(window), window)) {
            // A slow host must not be its own yardstick. But in a small job few pairs are apart from
            // this one, and may have been lucky, so the best third of all must be that fast too.
            let [apart, mut all] = [0, 1].map(|most| {
                sharing(most)
                    .flat_map(|other| other.paces_at(like, time))
                    .collect::<Vec<_>>()
            });
            all.sort_unstable();
            let usual = median(apart).max(all.get(all.len() / 3).copied());
            let giants = sharing(0).filter(|_| giant / DWARFED >= size);
            let giants = giants.flat_map(|other| other.paces_at(giant, time));
            let queued = median(giants.collect()).map(|it| it.saturating_mul(giant / size.max(1)));
            readings.extend(usual.map(|usual| Reading {
                time,
                size,
                window,
                usual: usual.max(queued.unwrap_or(0)).max(1),
                usual_size: like,
            }));
        }
    }
    readings.sort_by_key(|reading| (reading.time, reading.size));
    readings
}

/// From the first run of slow windows that is long enough, or else from one that has just begun. One
/// fast reading shows that a window was only unlucky, since a slow path holds up every burst.
pub fn slowness<'j, 'a>(series: &Series<'j, 'a>, group: &[Series<'j, 'a>]) -> Option<Slow<'j, 'a>> {
    let readings = readings(series, group);
    let (mut run, mut is_proved, mut sound_since) = (Vec::<Reading>::new(), false, 0);
    for window in readings.chunk_by(|one, other| one.time == other.time) {
        let slow = window.iter().rfind(|reading| reading.is_slow());
        // It takes a fast reading to outweigh a slow one of the same window.
        let is_sound = |it: &&Reading| slow.map_or(!it.is_slow(), |_| it.is_fast());
        let refutes = |slow: &Reading| window.iter().filter(is_sound).any(|it| it.refutes(slow));
        if slow.into_iter().chain(run.last()).any(refutes) {
            sound_since += 1;
            run.retain(|_| is_proved);
        } else if let Some(&slow) = slow {
            run.push(slow);
            (is_proved, sound_since) = (run.len() >= STEADY_WINDOWS, 0);
        }
    }
    let (first, size) = (*run.first()?, run.iter().map(|reading| reading.size).max()?);
    let typical = || run.iter().filter(|reading| reading.size == size);
    let pace = median(typical().map(|reading| reading.window.at_least).collect())?;
    let before = readings
        .iter()
        .filter(|reading| reading.time < first.time && reading.size >= size / 2);
    Some(Slow {
        connection: series.connection,
        ports: series.ports,
        size,
        since: first.time,
        windows: run.len(),
        proved: run.get(STEADY_WINDOWS - 1).map(|reading| reading.time),
        is_over: sound_since >= STEADY_WINDOWS,
        pace,
        usual: median(typical().map(|reading| reading.usual).collect())?,
        earlier: median(before.map(|reading| reading.window.at_most).collect())
            .filter(|&earlier| earlier < pace / 3 * 2),
        is_noisy: typical()
            .filter(|reading| reading.window.at_least.abs_diff(pace) > pace / 3)
            .count()
            * 3
            > typical().count(),
    })
}
