//! The first reading of a log's older part, which finds what is worth keeping.

use std::collections::{BTreeMap, BTreeSet};

use crate::log::*;

/// Of one queue pair's slow periods, and of its readings with retransmits, the first so many stay.
const MOST_EPISODES: usize = 4;
const MOST_SUSPECT_READINGS: usize = 16;
/// Two show that a number stands still.
const LAST_READINGS: usize = 2;

/// What a line is about, where each such line replaces the one before.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Port(String, u8),
    Usage(ProcessId),
    Verbs(ProcessId),
    Enqueued(ProcessId),
    Mpi(ProcessId),
    Contention(ProcessId),
    Channels(ProcessId),
    Hotspots(ProcessId),
    Kernels(ProcessId),
    Resending(ProcessId, String, u8),
    SharedMemory,
    Pause,
}

impl Subject {
    pub fn of(event: &NodeEvent) -> Option<Self> {
        Some(match event {
            NodeEvent::PortCounts(it) => Self::Port(it.device.clone(), it.port),
            NodeEvent::Usage(it) => Self::Usage(it.process),
            NodeEvent::Verbs(it) => Self::Verbs(it.process),
            NodeEvent::Enqueued(it) => Self::Enqueued(it.process),
            NodeEvent::Mpi(it) => Self::Mpi(it.process),
            NodeEvent::Contention(it) => Self::Contention(it.process),
            NodeEvent::Tcp(TcpEvent::Channels(process, _)) => Self::Channels(*process),
            NodeEvent::Hotspots(it) => Self::Hotspots(it.process),
            NodeEvent::Kernels(it) => Self::Kernels(it.process),
            NodeEvent::Resending(it) => Self::Resending(it.process, it.device.clone(), it.port),
            NodeEvent::SharedMemory(_) => Self::SharedMemory,
            NodeEvent::Paused(_) => Self::Pause,
            _ => return None,
        })
    }
}

/// One queue pair's readings, by the indexes of their lines.
#[derive(Default)]
struct Readings {
    suspect: Vec<usize>,
    last: Vec<usize>,
    /// The packet that it expects, and since which line.
    expects: Option<(Psn, usize)>,
}

/// All that tells one phase of CPU use from another.
type Shape = (Vec<(ProcessId, String)>, Vec<(String, bool)>);

/// Lines are known by their index.
#[derive(Default)]
pub struct Survey {
    pub until: Time,
    pub notes: BTreeSet<String>,
    pub closed: BTreeSet<QpId>,
    pub faulty: BTreeSet<QpId>,
    pub closed_sockets: BTreeSet<SocketId>,
    pub blocked_sockets: BTreeSet<SocketId>,
    pub last_socket_counts: BTreeMap<SocketId, usize>,
    pub last_times: BTreeMap<ProcessId, usize>,
    pub notable_quiet_lines: BTreeSet<usize>,
    /// For each timing of a series.
    pub kept_timings: BTreeMap<(QpId, Traffic), Vec<bool>>,
    send_timings: BTreeMap<(QpId, Traffic), Vec<[u64; 2]>>,
    subjects: BTreeMap<Subject, [usize; 2]>,
    current_quiet_lines: BTreeMap<ProcessId, usize>,
    readings: BTreeMap<QpId, Readings>,
    /// The sum of all windows of one shape stands in the place of the last.
    pub windows: BTreeMap<usize, CpuWindow>,
    shapes: BTreeMap<Shape, usize>,
    counted_at: Option<Time>,
    totals: Totals,
}

impl Survey {
    pub fn add(&mut self, index: usize, Line { at, event }: Line<NodeEvent>) {
        self.until = self.until.max(at);
        if let Some(subject) = Subject::of(&event) {
            self.subjects.entry(subject).or_insert([index; 2])[1] = index;
        }
        match event {
            NodeEvent::Counts(counts) => self.add_counts(at, counts),
            NodeEvent::QueuePair(qp) => {
                let has_failed = qp.first_error.is_some_and(|error| !error.is_flush());
                if has_failed || !qp.failed_calls.is_empty() {
                    self.faulty.insert(qp.id);
                }
            }
            NodeEvent::Closed(id, _) => {
                self.closed.insert(id);
                self.totals.queue_pairs.remove(&id);
            }
            NodeEvent::SendStalled { queue_pair, .. } => {
                self.faulty.insert(queue_pair);
                self.note_incident();
            }
            NodeEvent::Dump(_) | NodeEvent::Exit(_) => self.note_incident(),
            NodeEvent::SendTimings(send_timings) => {
                for timing in send_timings {
                    let series = self.send_timings.entry((timing.queue_pair, timing.traffic));
                    series.or_default().push([timing.at_least, timing.at_most]);
                }
            }
            NodeEvent::Sequences(readings) => {
                for reading in readings {
                    let known = self.readings.entry(reading.queue_pair).or_default();
                    known.add(index, reading);
                }
            }
            NodeEvent::Quiet(quiet) => {
                self.current_quiet_lines.insert(quiet.process, index);
                if matches!(quiet.doing, Doing::Stopped | Doing::Blocked) {
                    self.note_incident();
                }
            }
            NodeEvent::Times(times) => self
                .last_times
                .extend(times.spent.iter().map(|it| (it.process, index))),
            NodeEvent::Moving(process) => drop(self.current_quiet_lines.remove(&process)),
            NodeEvent::CpuWindow(window) => self.add_window(index, window),
            NodeEvent::Tcp(TcpEvent::Counts(counts)) => self
                .last_socket_counts
                .extend(counts.iter().map(|&(id, _)| (id, index))),
            NodeEvent::Tcp(TcpEvent::Closed(closed)) => {
                self.closed_sockets.extend(closed.iter().map(|&(id, _)| id))
            }
            NodeEvent::Tcp(TcpEvent::Blocked(it)) => drop(self.blocked_sockets.insert(it.socket)),
            NodeEvent::Unobserved(words) => drop(self.notes.insert(words)),
            _ => {}
        }
    }

    pub fn finish(&mut self) {
        // Quiet periods that have not ended must stay.
        self.note_incident();
        let send_timings = std::mem::take(&mut self.send_timings).into_iter();
        self.kept_timings = send_timings
            .map(|(key, all)| (key, timings_to_keep(&all)))
            .collect();
    }

    pub fn is_first_or_last(&self, subject: &Subject, index: usize) -> bool {
        self.subjects[subject].contains(&index)
    }

    pub fn keeps_reading(&self, queue_pair: QpId, index: usize) -> bool {
        let readings = &self.readings[&queue_pair];
        readings.suspect.contains(&index)
            || readings.last.contains(&index)
            || readings.expects.is_some_and(|(_, since)| since == index)
    }

    /// All counts as one line. With several, the gaps between them would look like silences.
    pub fn totals(&self) -> Option<Line<NodeEvent>> {
        Some(Line {
            at: self.counted_at?,
            event: NodeEvent::Counts(self.totals.clone().into()),
        })
    }

    /// What each process was doing at the time is evidence.
    fn note_incident(&mut self) {
        self.notable_quiet_lines
            .extend(self.current_quiet_lines.values());
    }

    fn add_counts(&mut self, at: Time, counts: Counts) {
        self.counted_at = Some(at);
        self.totals.queue_pairs.extend(counts.queue_pairs);
        for flow in counts.flows {
            self.totals.flows.insert((flow.queue_pair, flow.peer), flow);
        }
        for call_totals in counts.call_totals {
            self.totals
                .call_totals
                .insert(call_totals.process, call_totals);
        }
        for posts in counts.doorbells {
            self.totals.doorbells.insert(posts.0, posts);
        }
    }

    fn add_window(&mut self, index: usize, mut window: CpuWindow) {
        let before = self.shapes.insert(shape(&window), index);
        if let Some(before) = before.and_then(|index| self.windows.remove(&index)) {
            window.length = window.length.saturating_add(before.length);
            let groups = window.loads.iter_mut().flat_map(|load| &mut load.groups);
            for (group, more) in groups.zip(before.loads.iter().flat_map(|load| &load.groups)) {
                group.add_times(more);
            }
            for (sum, more) in window.throttling.iter_mut().zip(&before.throttling) {
                sum.periods = sum.periods.saturating_add(more.periods);
                sum.throttled = sum.throttled.saturating_add(more.throttled);
                sum.throttled_periods =
                    sum.throttled_periods.saturating_add(more.throttled_periods);
            }
        }
        self.windows.insert(index, window);
    }
}

impl Readings {
    fn add(&mut self, index: usize, reading: Sequence) {
        if reading.resends.any() && self.suspect.len() < MOST_SUSPECT_READINGS {
            self.suspect.push(index);
        }
        if self.expects.is_none_or(|(next, _)| next != reading.expect) {
            self.expects = Some((reading.expect, index));
        }
        if self.last.len() == LAST_READINGS {
            self.last.remove(0);
        }
        self.last.push(index);
    }
}

fn shape(window: &CpuWindow) -> Shape {
    let loads = window.loads.iter().map(|load| {
        let groups = load.groups.iter();
        let groups =
            groups.map(|it| format!("{} {} {} {};", it.cpus, it.threads, it.busy, it.children));
        (load.process, groups.collect())
    });
    let throttling = window.throttling.iter();
    let throttling =
        throttling.map(|it| (it.cgroup.clone(), it.throttled_periods > it.periods / 10));
    (loads.collect(), throttling.collect())
}

/// Which of a series of timings stay: the first few, the last few, and those around the start and the
/// end of each period that was markedly slower than the series at its best.
pub fn timings_to_keep(send_timings: &[[u64; 2]]) -> Vec<bool> {
    let mut kept = vec![false; send_timings.len()];
    let mut keep_around = |place: usize| {
        let end = (place + STEADY_WINDOWS).min(send_timings.len());
        kept[place.saturating_sub(STEADY_WINDOWS)..end].fill(true);
    };
    keep_around(0);
    keep_around(send_timings.len());
    let steady = send_timings.windows(STEADY_WINDOWS);
    let best = steady.filter_map(|run| run.iter().map(|[_, at_most]| *at_most).max());
    let best = best.min().unwrap_or(u64::MAX);
    let is_slow = |&[at_least, _]: &[u64; 2]| at_least / 2 >= best - best / 8;
    let (mut place, mut episodes) = (0, 0);
    for run in send_timings.chunk_by(|one, next| is_slow(one) == is_slow(next)) {
        if is_slow(&run[0]) && run.len() >= STEADY_WINDOWS && episodes < MOST_EPISODES {
            episodes += 1;
            keep_around(place);
            keep_around(place + run.len());
        }
        place += run.len();
    }
    kept
}
