//! Tells when Slurm is about to end the job.

use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use fabwrap_diagnose::Job;
use fabwrap_node::variables;
use fabwrap_record::log::Time;
use fabwrap_record::numbering::SLURM_JOB;

/// Time enough for a dump before the limit.
const LEAD: Duration = Duration::from_secs(20);
/// So that short jobs never query the controller.
const FIRST_QUERY: Duration = Duration::from_secs(10);

pub enum TimeLimit {
    /// The controller is asked at this time. It is asked again near the limit, which may have been raised.
    Ask(Instant),
    Asking(Receiver<Option<Duration>>),
    Over,
}

impl TimeLimit {
    pub fn new() -> Self {
        // Set from Slurm 23.02 on.
        let end = variables::number::<u32>("SLURM_JOB_END_TIME");
        let left = end.map(|seconds| Time(u64::from(seconds) * 1000).since(Time::now()));
        Self::Ask(Instant::now() + left.map_or(FIRST_QUERY, |left| left.saturating_sub(LEAD)))
    }

    /// Returns true at most once.
    pub fn is_near(&mut self, job: &Job) -> bool {
        match self {
            Self::Ask(at) if Instant::now() >= *at => {
                // When srun makes the allocation itself, only its ranks know the id.
                let id = job
                    .ranks
                    .iter()
                    .rev()
                    .find_map(|rank| rank.process.record.numbering.get(SLURM_JOB));
                if let Some(id) = id.and_then(|id| id.parse::<u64>().ok()) {
                    let (sender, answer) = channel();
                    let _ = std::thread::Builder::new().spawn(move || sender.send(time_left(id)));
                    *self = Self::Asking(answer);
                }
            }
            Self::Asking(answer) => match answer.try_recv() {
                Ok(Some(left)) if left > LEAD + Duration::from_secs(2) => {
                    *self = Self::Ask(Instant::now() + (left - LEAD))
                }
                Ok(left) => {
                    *self = Self::Over;
                    return left.is_some();
                }
                Err(_) => {}
            },
            _ => {}
        }
        false
    }
}

fn time_left(job: u64) -> Option<Duration> {
    let mut squeue = crate::slurm::command("squeue");
    squeue.args(["--noheader", "--format=%L", &format!("--jobs={job}")]);
    let answer = crate::slurm::output(&mut squeue).ok()?;
    // Any other word means no limit.
    crate::durations::slurm_time(answer.lines().next()?.trim())
}
