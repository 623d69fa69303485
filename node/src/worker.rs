//! A thread for work that a hung file system may block.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

pub struct Worker<Task, Output> {
    tasks: Sender<Task>,
    outputs: Receiver<Output>,
    pending: usize,
    limit: usize,
    /// When the last output was taken, or a task was given to the idle worker.
    active_at: Instant,
}

impl<Task: Send + 'static, Output: Send + 'static> Worker<Task, Output> {
    /// Tasks are dropped while `limit` are pending.
    pub fn start(
        limit: usize,
        work: impl FnMut(Task) -> Output + Send + 'static,
    ) -> std::io::Result<Self> {
        let ((tasks, queue), (done, outputs)) = (channel(), channel());
        let serve = move || queue.iter().map(work).try_for_each(|it| done.send(it));
        std::thread::Builder::new().spawn(serve)?;
        Ok(Self {
            tasks,
            outputs,
            pending: 0,
            limit,
            active_at: Instant::now(),
        })
    }

    pub fn submit(&mut self, task: Task) {
        if self.pending == 0 {
            self.active_at = Instant::now();
        }
        if self.pending < self.limit && self.tasks.send(task).is_ok() {
            self.pending += 1;
        }
    }

    /// The next output that is done within `timeout`.
    pub fn take(&mut self, timeout: Duration) -> Option<Output> {
        self.is_busy().then_some(())?;
        let output = self.outputs.recv_timeout(timeout).ok()?;
        (self.pending, self.active_at) = (self.pending - 1, Instant::now());
        Some(output)
    }

    /// Waits for the next output and drops it. `limit` counts from the start of its task.
    pub fn is_free_within(&mut self, limit: Duration) -> bool {
        self.take(limit.saturating_sub(self.active_at.elapsed()));
        !self.is_busy()
    }

    pub fn is_busy(&self) -> bool {
        self.pending > 0
    }

    /// Whether one task has taken more than a second, so that no rank should wait for it.
    pub fn is_stuck(&self) -> bool {
        self.is_busy() && self.active_at.elapsed() > Duration::from_secs(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_do_not_pile_up_behind_one_that_blocks() {
        let (release, gate) = channel::<()>();
        let mut worker = Worker::start(2, move |task| (gate.recv(), task).1).unwrap();
        (1..=5).for_each(|task| worker.submit(task));
        assert_eq!(worker.take(Duration::ZERO), None);
        drop(release);
        let outputs = std::iter::from_fn(|| worker.take(Duration::MAX));
        assert_eq!(Vec::from_iter(outputs), [1, 2]);
    }
}
