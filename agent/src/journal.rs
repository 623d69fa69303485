//! Writes the node log from a thread of its own, which a hung file system may block.

use std::io;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fabwrap_node::worker::Worker;
use fabwrap_record::log::thin::DEFAULT_LIMIT;
use fabwrap_record::log::{Line, NodeEvent, Time};

use crate::inbox::Caller;
use crate::log_file::LogFile;
use crate::stream;

/// Lines beyond this are dropped while the file cannot be written.
const MAX_BACKLOG: usize = 16 << 20;
const LAST_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    /// To be answered once the bytes are written.
    callers: Vec<Caller>,
    is_urgent: bool,
}

pub struct Journal {
    next: Batch,
    lost_lines: u64,
    last_line: Time,
    /// It gives back what it could not write.
    writer: Worker<Batch, Vec<u8>>,
}

impl Journal {
    pub fn start(job_folder: PathBuf, name: String) -> io::Result<Self> {
        let mut file = None;
        let writer = Worker::start(1, move |batch: Batch| {
            let mut bytes = batch.bytes;
            if job_folder == Path::new(stream::STANDARD_OUTPUT) {
                let _ = stream::send(&mut io::stdout(), &name, &take(&mut bytes));
            } else if file.is_none() {
                file = LogFile::create(&job_folder, &name, DEFAULT_LIMIT).ok();
            }
            file.iter_mut().for_each(|it| it.write_some(&mut bytes));
            batch.callers.into_iter().for_each(Caller::answer);
            file.iter_mut().for_each(LogFile::thin_if_due);
            bytes
        })?;
        Ok(Self {
            next: Batch::default(),
            lost_lines: 0,
            last_line: Time::default(),
            writer,
        })
    }

    /// Returns the line's size in bytes.
    pub fn write(&mut self, at: Time, event: NodeEvent) -> usize {
        self.last_line = at;
        let before = self.next.bytes.len();
        if before > MAX_BACKLOG {
            self.lost_lines += 1;
            return 0;
        }
        if self.lost_lines > 0 {
            let event = NodeEvent::Lost(take(&mut self.lost_lines));
            Line { at, event }.append_to(&mut self.next.bytes);
        }
        Line { at, event }.append_to(&mut self.next.bytes);
        self.next.bytes.len() - before
    }

    pub fn last_line(&self) -> Time {
        self.last_line
    }

    pub fn answer_when_written(&mut self, caller: Caller) {
        self.next.callers.push(caller);
        self.next.is_urgent = true;
    }

    /// For lines after which the agent may be killed.
    pub fn flush_urgently(&mut self) {
        self.next.is_urgent = true;
        self.flush();
    }

    /// Whether lines or callers that cannot wait are behind a write, so that [`Self::flush`] is due soon.
    pub fn is_urgent(&self) -> bool {
        self.next.is_urgent
    }

    /// Hands what has gathered to the writer, if that is free. Never blocks.
    pub fn flush(&mut self) {
        self.collect(Duration::ZERO);
        if self.writer.is_stuck() {
            self.next.callers.drain(..).for_each(Caller::answer);
            self.next.is_urgent = false;
        } else if !self.writer.is_busy() && (!self.next.bytes.is_empty() || self.is_urgent()) {
            self.writer.submit(take(&mut self.next));
        }
    }

    /// Writes the rest. Ranks that still wait are released by the agent's exit, so that the agent
    /// ends before they do.
    pub fn close(mut self) {
        if !self.writer.is_stuck() {
            std::mem::forget(take(&mut self.next.callers));
        }
        self.flush();
        self.collect(LAST_WAIT);
        self.flush();
        self.collect(LAST_WAIT);
    }

    fn collect(&mut self, timeout: Duration) {
        if let Some(leftover) = self.writer.take(timeout) {
            self.next.bytes.splice(..0, leftover);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_behind_a_write_does_not_wait_for_the_next_tick() {
        let (release, gate) = std::sync::mpsc::channel::<()>();
        let mut journal = Journal {
            next: Batch::default(),
            lost_lines: 0,
            last_line: Time::default(),
            writer: Worker::start(1, move |_| (gate.recv(), Vec::new()).1).unwrap(),
        };
        let is_due_soon = [1, 2].map(|at| {
            journal.write(Time(at), NodeEvent::Alive);
            journal.flush_urgently();
            journal.is_urgent()
        });
        assert_eq!(is_due_soon, [false, true]);
        drop(release);
        journal.collect(Duration::MAX);
        journal.flush();
        assert!(!journal.is_urgent() && journal.next.bytes.is_empty());
    }
}
