//! Tells since when each thread of a quiet process has not woken.
//!
//! A stack inside a library that nobody hooked may be one of many short waits, in a job whose messages are too
//! small to count as progress. A thread that has slept through is in one long wait.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_node::processes::{self, Schedstat};
use fabwrap_record::log::Time;

const MOST_THREADS: usize = 1024;
const SHORTEST_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Sleepers {
    /// How often each thread has been given a CPU, and the first reading that said so.
    threads: BTreeMap<u32, (u64, Time)>,
    due: Time,
}

/// How often a thread has been given a CPU. Some kernels keep no such statistics.
pub fn timeslices(pid: u32, tid: u32) -> Option<u64> {
    let statistics: Schedstat = processes::read(pid, &format!("task/{tid}/schedstat"))?;
    Some(statistics.pcount).filter(|&it| it > 0)
}

impl Sleepers {
    /// Reads the threads when due. The gap grows with the time that the process has been `quiet`.
    pub fn sample(&mut self, pid: u32, now: Time, quiet: Duration, longest_gap: Duration) {
        if now >= self.due {
            self.due = now + quiet.min(longest_gap).max(SHORTEST_GAP);
            self.read(pid, now);
        }
    }

    /// The threads that were asleep at an earlier reading too, and since when.
    pub fn read(&mut self, pid: u32, now: Time) -> Vec<(u32, Time)> {
        let before = std::mem::take(&mut self.threads);
        for tid in processes::threads(pid).take(MOST_THREADS) {
            let Some(timeslices) = timeslices(pid, tid) else {
                continue;
            };
            let same = before.get(&tid).filter(|it| it.0 == timeslices);
            self.threads
                .insert(tid, *same.unwrap_or(&(timeslices, now)));
        }
        let all = self.threads.iter().map(|(&tid, &(_, since))| (tid, since));
        all.filter(|&(_, since)| since < now).collect()
    }
}
