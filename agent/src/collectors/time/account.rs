//! Adds up what the glances find one process doing.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fabwrap_record::call_watch::{CallWatch, Found, Glance};
use fabwrap_record::log::{ProcessId, Spent, Steps, Time};
use fabwrap_record::shared::Segment;

use super::lateness::Lateness;
use super::outside::Outside;
use super::step_timer::{Progress, StepTimer};
use crate::process::Watched;

/// A stretch without calls is a pause once it is as long as this many steps.
const PAUSE_STEPS: f64 = 5.0;
/// The shortest pause in milliseconds: where steps are known, and where they are not.
const PAUSES: [u64; 2] = [2000, 4000];

/// Polls a millisecond from which a loop does nothing else.
const SPIN_POLLS: u64 = 100;
/// CUDA queues about so many launches.
const LAUNCH_QUEUE: u64 = 1100;

#[derive(Default)]
pub struct Account {
    pub spent: Spent,
    /// Milliseconds, by function number.
    pub functions: BTreeMap<u8, u64>,
    pub step_timer: StepTimer,
    pub lateness: Lateness,
    pub outside: Outside,
    pub is_outside: bool,
    /// Since the last tick, with whether it was waiting.
    seen: Vec<(Progress, bool)>,
    /// Milliseconds outside calls since the last one, that are not yet in a pause; and whether one has begun.
    stretch: (u64, bool),
    polls: u64,
    /// The trail's elements and its time in CUDA, at the last steps that were taken.
    elements: u64,
    gpu: u64,
}

impl Account {
    pub fn new(process: ProcessId) -> Self {
        let mut new = Self::default();
        new.spent.process = process;
        new
    }

    /// The glance stands for the `length` in milliseconds before it.
    pub fn add(&mut self, glance: Glance, now: Time, length: u64) {
        let (pause, spent) = (self.pause(), &mut self.spent);
        let position = self.seen.last().map_or(0, |it| it.0.1).max(glance.position);
        let has_moved = std::mem::replace(&mut spent.calls, glance.done) != glance.done;
        let polls = (glance.polls_in_vain)
            .wrapping_sub(std::mem::replace(&mut self.polls, glance.polls_in_vain));
        let found = match glance.found {
            Found::Polling(it) if !has_moved && polls > SPIN_POLLS * length => Found::Waiting(it),
            Found::Listening(it) if !has_moved && polls > 0 => Found::Serving(it),
            Found::Listening(_) => Found::Outside,
            Found::Polling(_) if polls == 0 => Found::Outside,
            other => other,
        };
        self.seen.push((
            (now, position),
            matches!(found, Found::Waiting(_) | Found::Polling(_)),
        ));
        self.is_outside = matches!(found, Found::Outside | Found::Polling(_));
        if has_moved || !self.is_outside {
            self.stretch = (0, false);
        }
        let (kind, function) = match found {
            Found::Absent => return,
            Found::Waiting(it) => (&mut spent.waiting, it),
            Found::Serving(it) => (&mut spent.serving, it),
            Found::OnFile(it) => (&mut spent.io, it),
            Found::OnGpu(it) => (&mut spent.gpu, it),
            Found::Outside | Found::Polling(_) | Found::Listening(_) => {
                spent.total += length;
                self.outside.outside += length;
                self.stretch.0 += length;
                if self.stretch.0 > pause || self.stretch.1 {
                    spent.paused += std::mem::replace(&mut self.stretch, (0, true)).0;
                }
                return;
            }
        };
        *kind += length;
        spent.total += length;
        self.outside.inside += length;
        *self.functions.entry(function).or_default() += length;
    }

    fn pause(&self) -> u64 {
        let steps = self.step_timer.usual.map(|it| (it * PAUSE_STEPS) as u64);
        steps.map_or(PAUSES[1], |it| it.max(PAUSES[0]))
    }

    /// Goes through the calls up to the latest glance.
    pub fn follow_steps(&mut self, segment: Segment) -> Option<()> {
        let progress = Vec::from_iter(self.seen.iter().map(|it| it.0));
        let signatures = CallWatch::signatures(segment, progress.first()?.1..progress.last()?.1);
        let (age, marker) = (
            Duration::from_millis(self.spent.total),
            self.step_timer.marker,
        );
        let ends = self.step_timer.add(&signatures, &progress, age);
        if marker != self.step_timer.marker {
            self.elements = segment.head.trail.elements.load(Relaxed);
            self.lateness = Lateness::default();
        }
        for two in self.seen.windows(2) {
            let [((then, before), _), ((now, position), waits)] = [two[0], two[1]];
            let next_end = ends.get(ends.partition_point(|&it| it < before));
            if next_end.is_some_and(|&it| it < position) {
                self.spent.late += self.lateness.end_step(then, self.pause());
            }
            self.lateness
                .add(now.0.saturating_sub(then.0), waits, position != before);
        }
        self.seen.drain(..self.seen.len() - 1);
        Some(())
    }

    /// The steps since the last call, once they have taken `least` together.
    pub fn take_steps(&mut self, process: &Watched, least: Duration) -> Option<Steps> {
        let segment = process.memory.as_ref()?.segment();
        let steps = self.step_timer.take_steps(self.spent.process, least)?;
        let all = segment.head.trail.elements.load(Relaxed);
        let elements = all.wrapping_sub(std::mem::replace(&mut self.elements, all));
        let elements = elements / steps.count.max(1);
        // A CPU that does not wait for its GPU runs ahead until that queue is full, and its steps are not yet the GPU's.
        let has_waited = std::mem::replace(&mut self.gpu, self.spent.gpu) < self.spent.gpu;
        let may_be_ahead =
            process.calls.uses_nccl() && !has_waited && self.spent.calls < LAUNCH_QUEUE;
        (!may_be_ahead).then_some(Steps { elements, ..steps })
    }
}
