//! One stack from each thread of a process, by the gentlest means that gives a whole one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::capture::{self, Outcome};
use crate::maps::Maps;
use crate::problems::Problems;
use crate::task::Task;
use crate::unwind::{End, Places, Trace, unwind};

/// For a thread that falls asleep as we go to stop it, and wakes as we go to read it.
const ATTEMPTS: usize = 10;

pub struct Sampler<'a> {
    pub places: Places<'a>,
    pub held: Duration,
    deadline: Instant,
    /// Not worth waiting for again.
    unstoppable: BTreeSet<Task>,
}

impl<'a> Sampler<'a> {
    pub fn new(places: Places<'a>, deadline: Instant) -> Self {
        Self {
            places,
            held: Duration::ZERO,
            deadline,
            unstoppable: BTreeSet::new(),
        }
    }

    pub fn sample(
        &mut self,
        mut tasks: Vec<Task>,
        maps: &Maps,
        problems: &mut Problems,
    ) -> BTreeMap<Task, Trace> {
        let mut traces = BTreeMap::new();
        for _ in 0..ATTEMPTS {
            tasks.retain(|&task| self.read_sleeper(task, maps, &mut traces));
            tasks.retain(|task| !self.unstoppable.contains(task));
            tasks = self.stop(&tasks, maps, &mut traces, problems);
            tasks.retain(|task| !traces.contains_key(task));
        }
        for task in tasks {
            problems.add_for(task, "a sample was missed: it kept waking and sleeping");
        }
        traces
    }

    /// Returns whether a stop might give more.
    fn read_sleeper(
        &mut self,
        task: Task,
        maps: &Maps,
        traces: &mut BTreeMap<Task, Trace>,
    ) -> bool {
        // If the cause is permission, the stop is refused too and says so.
        let Ok(Some(snapshot)) = capture::peek(task, maps) else {
            return true;
        };
        let trace = unwind(&snapshot, maps, &mut self.places);
        let doubtful = trace.inferred || trace.end == End::Lost;
        traces.insert(task, trace);
        doubtful
    }

    /// Returns the tasks that were left alone because they sleep.
    fn stop(
        &mut self,
        tasks: &[Task],
        maps: &Maps,
        traces: &mut BTreeMap<Task, Trace>,
        problems: &mut Problems,
    ) -> Vec<Task> {
        let outcomes = capture::hold(tasks, maps, self.deadline, Task::may_be_stopped);
        let outcomes = outcomes.unwrap_or_else(|error| {
            problems.add(format!("cannot stop running threads: {error}"));
            Vec::new()
        });
        let mut asleep = Vec::new();
        for (task, outcome) in outcomes {
            match outcome {
                Outcome::Copied(snapshot, held) => {
                    self.held = self.held.max(held);
                    traces.insert(task, unwind(&snapshot, maps, &mut self.places));
                }
                Outcome::Asleep => asleep.push(task),
                Outcome::DidNotStop => {
                    self.unstoppable.insert(task);
                    let text = "did not stop in time: it is busy in the kernel, or gets no CPU";
                    problems.add_for(task, text);
                }
                Outcome::Failed(error) => problems.add_refusal(task, &error),
            }
        }
        asleep
    }
}
