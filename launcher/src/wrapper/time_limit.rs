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
    squeue.args(["--noheader", "--format=%A %L", &format!("--jobs={job}")]);
    time_left_in(&crate::slurm::output(&mut squeue).ok()?, job)
}

/// One task of an array has the array's id, and squeue then lists them all.
fn time_left_in(answer: &str, job: u64) -> Option<Duration> {
    let start = format!("{job} ");
    let left = answer.lines().find_map(|it| it.strip_prefix(&start))?;
    // Any other word means no limit.
    crate::durations::slurm_time(left.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arrays_last_task_takes_its_own_limit() {
        let left = time_left_in("71 0:30\n7 2:00\n", 7);
        assert_eq!(left, Some(Duration::from_secs(120)));
    }
}
