//! What happened when.

use fabwrap_diagnose::Job;
use fabwrap_diagnose::job::Step;
use fabwrap_diagnose::text::count;
use fabwrap_record::log::{Status, Time};

use super::Report;
use super::finding::Finding;
use super::launch::status_words;

pub struct Event {
    pub at: Time,
    /// Of a finding.
    pub is_onset: bool,
    pub words: String,
}

impl Event {
    fn new(at: Time, words: impl Into<String>) -> Self {
        Self {
            at,
            is_onset: false,
            words: words.into(),
        }
    }
}

impl Report<'_> {
    /// A line for each set of ranks, if an elastic launcher has replaced any.
    pub fn attempts(&self) -> Vec<String> {
        let job = self.model.job;
        if !job.steps.first().is_some_and(|it| job.was_restarted(it)) {
            return Vec::new();
        }
        let lines = job.steps.iter().zip(1..).map(|(step, number)| {
            let ranks = job.members(step);
            let is_its = |it: &&Finding| {
                it.stops_job
                    && it
                        .rank_ids
                        .iter()
                        .any(|&rank| std::ptr::eq(job.step_of(rank), step))
            };
            let fault = self
                .findings
                .iter()
                .find(is_its)
                .map(|it| it.summary.clone());
            let how = fault.or_else(|| Some(first_failure(job, step)?.words));
            let ends: Option<Vec<_>> = ranks.iter().map(|it| Some(it.exit()?.0)).collect();
            let (start, ranks) = (self.job.age(step.started), count(ranks.len(), "rank"));
            match ends.and_then(|it| it.into_iter().max()) {
                Some(end) => format!(
                    "{number}: {ranks} from {start} to {}: {}",
                    self.job.age(end),
                    how.unwrap_or("ended well".into())
                ),
                None => format!("{number}: {ranks} from {start} on"),
            }
        });
        lines.collect()
    }

    /// In order of time.
    pub fn events(&self) -> Vec<Event> {
        let (job, mut events) = (self.model.job, Vec::new());
        if let Some((at, launch)) = &job.logs.launch {
            events.push(Event::new(*at, format!("launched on {}", launch.host)));
        }
        for step in &job.steps {
            let mut words = format!("start of {}", count(job.members(step).len(), "rank"));
            words.extend(step.name.iter().map(|name| format!(" of step {name}")));
            events.push(Event::new(step.started, words));
            events.extend(first_failure(job, step));
        }
        let ends = job.connections.iter().map(|it| it.from);
        let first = ends.map(|it| it.node.time(it.qp.created)).min();
        events.extend(first.map(|at| Event::new(at, "the first connected queue pair is created")));
        events.extend(self.job.ended.map(|at| Event::new(at, &self.job.outcome)));
        events.extend(self.faults().map(|finding| Event {
            at: finding.since,
            is_onset: true,
            words: format!("{}: {}", finding.rule, finding.summary),
        }));
        events.extend(self.dumps.iter().map(|it| Event::new(it.at, &it.title)));
        events.sort_by_key(|event| event.at);
        events
    }
}

fn first_failure(job: &Job, step: &Step) -> Option<Event> {
    let failures = job.members(step).iter().filter_map(|rank| {
        let (at, exit) = rank.exit()?;
        let status = exit.status.filter(|&it| it != Status::Code(0))?;
        Some((at, rank.id, status))
    });
    let (at, rank, status) = failures.min_by_key(|it| it.0)?;
    let (place, how) = (job.placed([rank]), status_words(status));
    Some(Event::new(at, format!("{place}: the first to fail, {how}")))
}
