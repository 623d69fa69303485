//! Samples the stacks of a few ranks for some seconds, when the wrapper has found one of them late.

use std::collections::{BTreeMap, VecDeque};
use std::hint::black_box;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use fabwrap_node::clock;
use fabwrap_node::processes::{self, Schedstat, Stat};
use fabwrap_node::worker::Worker;
use fabwrap_record::log::*;
use fabwrap_stacks::{self as stacks, Sample};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::child;
use crate::process::Processes;

const SAMPLES: u32 = 100;
const GAP: Duration = Duration::from_millis(50);
const KILL_AFTER: Duration = Duration::from_secs(15);
const MOST_PROCESSES: usize = 4;
const MOST_CHILDREN: usize = 3;
const MOST_SPOTS: usize = 12;
/// CPython's, from 3.6 to 3.14. A stripped interpreter has none of them.
const GC_FUNCTIONS: [&str; 4] = [
    "gc_collect",
    "_PyGC_Collect",
    "PyGC_Collect",
    "collect_with_callback",
];
const SYSTEM_LIBRARIES: [&str; 6] = ["libc.", "libc-", "libm.", "libm-", "libpthread", "[vdso]"];

type Spot = (Work, Option<Frame>);

/// What the child found of one process.
#[derive(Default, Serialize, Deserialize)]
pub struct Taken {
    pid: u32,
    samples: Vec<(Time, Spot)>,
    /// The fields that do not come from `samples`.
    rest: Hotspots,
}

pub struct Sampler {
    takes_stacks: bool,
    /// Started when first needed, which in most jobs is never.
    worker: Option<Worker<Vec<String>, Vec<Taken>>>,
}

impl Sampler {
    pub fn new(takes_stacks: bool) -> Self {
        let worker = None;
        Self {
            takes_stacks,
            worker,
        }
    }

    pub fn start(&mut self, processes: &Processes, ids: &[ProcessId]) -> Option<()> {
        let wanted = processes.values().filter(|it| ids.contains(&it.id));
        let family =
            |pid| processes::family(pid, 1 + MOST_CHILDREN, |it| !processes.contains_key(it));
        let words = |pid| Vec::from_iter(family(pid).iter().map(u32::to_string)).join(",");
        let mut arguments = Vec::from_iter(wanted.take(MOST_PROCESSES).map(|it| words(it.pid)));
        (self.takes_stacks && !arguments.is_empty()).then_some(())?;
        arguments.insert(0, "__hotspots".into());
        if self.worker.is_none() {
            let work =
                |arguments: Vec<String>| child::lines(&arguments, KILL_AFTER).unwrap_or_default();
            self.worker = Worker::start(1, work).ok();
        }
        self.worker.as_mut()?.submit(arguments);
        Some(())
    }

    /// By pid.
    pub fn finished(&mut self) -> impl Iterator<Item = (u32, Taken)> + use<> {
        let all = self.worker.as_mut().and_then(|it| it.take(Duration::ZERO));
        all.into_iter().flatten().map(|it| (it.pid, it))
    }
}

impl Taken {
    pub fn sum_up(self, process: ProcessId, late_steps: &VecDeque<Range<Time>>) -> Hotspots {
        let is_late = |at: &Time| late_steps.iter().any(|it| it.contains(at));
        Hotspots {
            process,
            samples: self.samples.len() as u32,
            late: self.samples.iter().filter(|it| is_late(&it.0)).count() as u32,
            spots: tally(
                self.samples
                    .into_iter()
                    .map(|(at, spot)| (spot, is_late(&at))),
            ),
            ..self.rest
        }
    }
}

fn tally(samples: impl Iterator<Item = (Spot, bool)>) -> Vec<Hotspot> {
    let mut counts = BTreeMap::<Spot, [u32; 2]>::new();
    for (spot, is_late) in samples {
        let [all, late] = counts.entry(spot).or_default();
        (*all, *late) = (*all + 1, *late + u32::from(is_late));
    }
    let hotspot = |((work, frame), [samples, late]): (Spot, [u32; 2])| Hotspot {
        work,
        frame,
        samples,
        late,
    };
    let mut all = Vec::from_iter(counts.into_iter().map(hotspot));
    all.sort_by_key(|it| std::cmp::Reverse(it.samples));
    all.truncate(MOST_SPOTS);
    all
}

/// The child's side. Each family is a pid and those of its children, between commas.
pub fn print_hotspots(families: &[String]) -> Result<()> {
    let pids = |it: &String| {
        it.split(',')
            .map(str::parse)
            .collect::<Result<Vec<u32>, _>>()
    };
    let families = families.iter().map(pids).collect::<Result<Vec<_>, _>>()?;
    child::prefer_for_oom_kill();
    std::thread::scope(|scope| {
        for family in &families {
            scope.spawn(|| child::print_line(&take(family[0], &family[1..])));
        }
    });
    Ok(())
}

fn take(pid: u32, children: &[u32]) -> Taken {
    let times =
        Vec::from_iter((1..=SAMPLES).map(|it| GAP * it + GAP.mul_f64(fastrand::f64() / 2.0)));
    let file = |name| format!("task/{pid}/{name}");
    let read = || {
        (
            processes::read::<Stat>(pid, &file("stat")),
            processes::read::<Schedstat>(pid, &file("schedstat")),
        )
    };
    let (began, before) = (clock::now(), read());
    let (own, of_children, arithmetic) = std::thread::scope(|scope| {
        let sample = |&child| {
            scope.spawn({
                let times = &times;
                move || stacks::series(child, times, true)
            })
        };
        let children = Vec::from_iter(children.iter().map(sample));
        let arithmetic =
            scope.spawn(|| (0..SAMPLES / 10).filter_map(|_| time_arithmetic(pid)).min());
        let own = stacks::series(pid, &times, false);
        let children = children.into_iter().filter_map(|it| it.join().ok());
        (
            own,
            Vec::from_iter(children.flat_map(|it| it.samples)),
            arithmetic.join().ok().flatten(),
        )
    });
    let (stat, schedstat) = read();
    let faults = stat
        .as_ref()
        .zip(before.0)
        .map(|(now, before)| now.majflt.saturating_sub(before.majflt));
    let delays = schedstat.zip(before.1).filter(|it| it.0.pcount > 0);

    // A worker that waits for work is in no line of the user's.
    let is_at_work = |it: &&Sample| {
        it.state == 'R'
            || own_frame(&Vec::from_iter(own_process(&it.python))).is_some_and(Frame::is_users)
    };
    let of_children = of_children
        .iter()
        .filter(is_at_work)
        .map(|it| (spot(it), false));
    Taken {
        pid,
        samples: own
            .samples
            .iter()
            .map(|it| (began + it.at, spot(it)))
            .collect(),
        rest: Hotspots {
            children: tally(of_children),
            length: clock::now().since(began).as_millis() as u64,
            starved: delays
                .map(|(now, before)| now.run_delay.saturating_sub(before.run_delay) / 1_000_000),
            major_faults: faults.unwrap_or(0),
            arithmetic,
            problems: own.problems,
            ..Hotspots::default()
        },
    }
}

fn spot(sample: &Sample) -> Spot {
    let is_from = |frame: &Frame, starts: &[&str]| {
        let name = frame.module.as_deref().and_then(|it| it.rsplit('/').next());
        name.is_some_and(|name| starts.iter().any(|it| name.starts_with(it)))
    };
    let collects = |it: &Frame| {
        let name = it.function.as_deref().unwrap_or_default();
        GC_FUNCTIONS.iter().any(|it| name.starts_with(it))
    };
    let loads = |it: &Frame| {
        it.file
            .as_ref()
            .is_some_and(|it| it.ends_with("torch/utils/data/dataloader.py"))
    };
    let python = own_process(&sample.python);
    let work = match sample.state {
        _ if sample.frames.iter().any(|it| is_from(it, &["libfabwrap"])) => {
            return (Work::Communicating, None);
        }
        _ if sample.frames.iter().any(collects) => Work::CollectingGarbage,
        'D' => Work::Io,
        _ if python.iter().any(loads) => Work::Loading,
        'R' => Work::Computing,
        _ if sample.is_on_file => Work::Io,
        _ => Work::Sleeping,
    };
    let native = || {
        let own = sample
            .frames
            .iter()
            .find(|it| !is_from(it, &SYSTEM_LIBRARIES))?;
        Some(Frame {
            offset: 0,
            ..own.clone()
        })
    };
    (
        work,
        own_frame(&Vec::from_iter(python)).cloned().or_else(native),
    )
}

/// Sleeps, and then times a fixed loop on the process's CPU. That takes the CPU for about 50 microseconds.
fn time_arithmetic(pid: u32) -> Option<u64> {
    std::thread::sleep(GAP * 9);
    let mut only = CpuSet::new();
    only.set(processes::stat(pid)?.processor?.try_into().ok()?)
        .ok()?;
    sched_setaffinity(Pid::from_raw(0), &only).ok()?;
    let (began, mut value, mut left) = (Instant::now(), black_box(3_u64), black_box(10_000));
    // Each product needs the one before, so the time depends only on the clock rate, whatever shares the core.
    while left > 0 {
        value = value.wrapping_mul(value) ^ 1;
        value = value.wrapping_mul(value) ^ 2;
        left -= 1;
    }
    black_box(value);
    Some(began.elapsed().as_nanos() as u64)
}
