//! One stack from each thread of a process, by the best means that the thread and the kernel allow.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::capture::{self, HookedCall, Profiler, StackWatch};
use crate::maps::Maps;
use crate::problems::Problems;
use crate::task::{self, Task};
use crate::unwind::{Places, Search, Trace, unwind};

/// A thread must get a CPU in order to be sampled, which takes a while on a crowded node.
const THREAD_TIMEOUT: Duration = Duration::from_millis(500);
const RING_TIMEOUT: Duration = Duration::from_millis(100);
const RETRY_GAP: Duration = Duration::from_micros(500);
/// A thread that polls MPI is between two calls in some samples, and is best seen in one.
const SAMPLES_FOR_A_CALL: u32 = 16;

pub struct Sampler<'a> {
    pub places: Places<'a>,
    deadline: Instant,
    /// Threads that gave no stack in time. Later samples wait only briefly for them.
    given_up: BTreeSet<Task>,
    /// Where the threads' stacks begin. Read when first needed in a sample.
    tops: Option<Vec<u64>>,
}

/// A thread that has no stack yet in this sample.
struct Pending {
    task: Task,
    method: Method,
    /// When the method was chosen.
    since: Instant,
    samples: u32,
}

enum Method {
    Undecided,
    Profile(Profiler),
    Watch {
        call: Option<HookedCall>,
        stack: io::Result<StackWatch>,
        why: String,
    },
}

impl<'a> Sampler<'a> {
    pub fn new(places: Places<'a>, deadline: Instant) -> Self {
        Self {
            places,
            deadline,
            given_up: BTreeSet::new(),
            tops: None,
        }
    }

    pub fn sample(
        &mut self,
        tasks: Vec<Task>,
        maps: &Maps,
        problems: &mut Problems,
    ) -> BTreeMap<Task, Trace> {
        self.tops = None;
        let begin = |task| Pending {
            task,
            method: Method::Undecided,
            since: Instant::now(),
            samples: 0,
        };
        let mut pending: Vec<_> = tasks.into_iter().map(begin).collect();
        let mut traces = BTreeMap::new();
        loop {
            pending.retain_mut(|one| {
                match self.sample_once(one, maps, problems) {
                    Ok(Some(trace)) => drop(traces.insert(one.task, trace)),
                    Ok(None) if self.is_worth_waiting_for(one) => return true,
                    Ok(None) => traces.extend(self.give_up(one, maps, problems)),
                    Err(error) => problems.add_refusal(one.task, &error),
                }
                false
            });
            if pending.is_empty() {
                return traces;
            }
            thread::sleep(RETRY_GAP);
        }
    }

    fn sample_once(
        &mut self,
        one: &mut Pending,
        maps: &Maps,
        problems: &mut Problems,
    ) -> io::Result<Option<Trace>> {
        one.samples += 1;
        if let Some(snapshot) = capture::peek(one.task, maps)? {
            return Ok(Some(unwind(&snapshot, maps, &mut self.places)));
        }
        if matches!(one.method, Method::Undecided) {
            self.decide(one, maps)?;
        }
        Ok(match &one.method {
            Method::Undecided => None,
            Method::Profile(profiler) => profiler
                .sample()
                .map(|snapshot| unwind(&snapshot, maps, &mut self.places)),
            Method::Watch { call, stack, why } => {
                let trace = call.as_ref().and_then(|call| self.in_call(call, maps));
                let trace = trace.or_else(|| {
                    let is_due = call.is_none() || one.samples > SAMPLES_FOR_A_CALL;
                    let changes = stack.as_ref().ok().filter(|_| is_due)?.changes();
                    self.search(maps).running(&changes)
                });
                problems.add(format!(
                    "running threads lack their innermost frames: {why}"
                ));
                trace
            }
        })
    }

    fn decide(&mut self, one: &mut Pending, maps: &Maps) -> io::Result<()> {
        let task = one.task;
        let why = match Profiler::start(task, maps) {
            Ok(Some(profiler)) => {
                (one.method, one.since) = (Method::Profile(profiler), Instant::now());
                return Ok(());
            }
            Ok(None) if one.since.elapsed() < RING_TIMEOUT => return Ok(()),
            Ok(None) => "more threads were running than there are perf buffers".to_owned(),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Err(error),
            Err(error) => crate::problems::no_profiler(&error),
        };
        let tops = self.tops.get_or_insert_with(|| {
            let tasks = task::list(task.pid).unwrap_or_default();
            tasks.into_iter().filter_map(Task::stack_top).collect()
        });
        one.method = Method::Watch {
            call: HookedCall::find(task, maps),
            stack: StackWatch::start(task, tops, maps),
            why,
        };
        (one.since, one.samples) = (Instant::now(), 0);
        Ok(())
    }

    fn is_worth_waiting_for(&self, one: &Pending) -> bool {
        let is_hopeless = self.given_up.contains(&one.task) && one.samples > 2 * SAMPLES_FOR_A_CALL;
        !is_hopeless && Instant::now() < self.deadline.min(one.since + THREAD_TIMEOUT)
    }

    /// The call that a thread is in can be seen even if it gets no CPU.
    fn give_up(
        &mut self,
        one: &Pending,
        maps: &Maps,
        problems: &mut Problems,
    ) -> Option<(Task, Trace)> {
        self.given_up.insert(one.task);
        let call = HookedCall::find(one.task, maps);
        if let Some(trace) = call.and_then(|call| self.in_call(&call, maps)) {
            return Some((one.task, trace));
        }
        let why = match &one.method {
            _ if Instant::now() >= self.deadline => "time ran out".to_owned(),
            Method::Watch {
                stack: Err(error), ..
            } => format!("it runs, and {error}"),
            Method::Watch { .. } => {
                "it loops without changing its stack, works in the kernel or gets no CPU".to_owned()
            }
            _ => "it works in the kernel or gets no CPU".to_owned(),
        };
        problems.add_for(one.task, format!("no stack: {why}"));
        None
    }

    fn in_call(&mut self, call: &HookedCall, maps: &Maps) -> Option<Trace> {
        let call = call.copy(maps)?;
        let mut trace = self.search(maps).callers(call.sp, &call.memory)?;
        trace.hooked_call = Some(call.function);
        Some(trace)
    }

    fn search<'s>(&'s mut self, maps: &'s Maps) -> Search<'s, 'a> {
        let places = &mut self.places;
        Search { maps, places }
    }
}
