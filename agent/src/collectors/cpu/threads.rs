//! Samples every thread of the ranks and of their descendants.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use fabwrap_node::processes::{self, Schedstat, Stat};
use fabwrap_record::log::{CpuSet, Load, ThreadGroup};

/// For each registered process, so that a sample stays short.
const MOST_THREADS: usize = 2048;
/// The share of a window for which a busy thread runs or is ready to. Waiting is only counted
/// when it ends, so the last stretch of it is missing.
const BUSY: f64 = 0.6;
/// /proc counts in hundredths of a second on every supported machine.
pub const CLOCK_TICK: Duration = Duration::from_millis(10);

/// The latest reading of each thread, by its id.
#[derive(Default)]
pub struct Threads(HashMap<u32, Reading>);

struct Reading {
    cpus: CpuSet,
    ran: Duration,
    waited: Option<Duration>,
    /// A kernel without scheduler statistics only tells the state of the moment. False on others.
    is_runnable: bool,
}

impl Threads {
    pub fn has(&self, tid: u32) -> bool {
        self.0.contains_key(&tid)
    }

    /// What each root's family has done since the last call. One root may descend from another.
    pub fn sample(
        &mut self,
        roots: impl Iterator<Item = u32>,
        length: Duration,
    ) -> BTreeMap<u32, Load> {
        let roots: BTreeSet<_> = roots.collect();
        let before = std::mem::take(&mut self.0);
        let mut loads = BTreeMap::new();
        for &root in &roots {
            let mut groups = BTreeMap::<_, ThreadGroup>::new();
            let mut cpus = CpuSet::default();
            for (pid, tid) in family(root, &roots) {
                let Some(reading) = Reading::take(pid, tid) else {
                    continue;
                };
                let thread = ThreadGroup {
                    children: pid != root,
                    ..reading.since(before.get(&tid), length)
                };
                let key = (thread.cpus.clone(), thread.busy, thread.children);
                let group = groups.entry(key).and_modify(|group| {
                    group.threads += 1;
                    group.add_times(&thread);
                });
                group.or_insert(thread);
                cpus = CpuSet::union([&cpus, &reading.cpus]);
                self.0.insert(tid, reading);
            }
            if !groups.is_empty() {
                let load = Load {
                    cpus,
                    groups: groups.into_values().collect(),
                    ..Load::default()
                };
                loads.insert(root, load);
            }
        }
        loads
    }
}

impl Reading {
    fn take(pid: u32, tid: u32) -> Option<Self> {
        let cpus = mask(tid)?;
        let counted = processes::read::<Schedstat>(pid, &format!("task/{tid}/schedstat"));
        // `pcount` stays zero on a kernel without scheduler statistics.
        if let Some(it) = counted.as_ref().filter(|it| it.pcount > 0) {
            return Some(Self {
                cpus,
                ran: Duration::from_nanos(it.sum_exec_runtime),
                waited: Some(Duration::from_nanos(it.run_delay)),
                is_runnable: false,
            });
        }
        let stat: Stat = processes::read(pid, &format!("task/{tid}/stat"))?;
        let ticks = stat.utime + stat.stime;
        let has_yet_to_run = ticks == 0 && counted.is_some() && counts_waiting();
        Some(Self {
            cpus,
            ran: CLOCK_TICK * u32::try_from(ticks).unwrap_or(u32::MAX),
            waited: has_yet_to_run.then_some(Duration::ZERO),
            is_runnable: !has_yet_to_run && stat.state == 'R',
        })
    }

    /// A thread that was not there `before` has done all its running since.
    fn since(&self, before: Option<&Self>, length: Duration) -> ThreadGroup {
        // Less time than before means a new thread with an old one's id.
        let before = before.filter(|before| before.ran <= self.ran);
        let ran = (self.ran - before.map_or(Duration::ZERO, |before| before.ran)).min(length);
        let waited_before = before.and_then(|it| it.waited).unwrap_or_default();
        let growth = self.waited.map(|now| now.saturating_sub(waited_before));
        let waited = growth.map(|waited| waited.min(length));
        let stays_runnable =
            self.is_runnable && before.is_some_and(|it| it.is_runnable) && !ran.is_zero();
        let masks = before.into_iter().chain([self]).map(|it| &it.cpus);
        ThreadGroup {
            cpus: CpuSet::union(masks),
            threads: 1,
            busy: stays_runnable || ran + waited.unwrap_or_default() >= length.mul_f64(BUSY),
            children: false,
            ran: ran.as_millis() as u64,
            waited: waited.map(|waited| waited.as_millis() as u64),
        }
    }
}

fn counts_waiting() -> bool {
    processes::read::<Schedstat>("self", "schedstat").is_some_and(|it| it.pcount > 0)
}

/// The pid and thread id of each thread at or below `root`, leaving out other `roots`.
fn family(root: u32, roots: &BTreeSet<u32>) -> Vec<(u32, u32)> {
    let (mut threads, mut pending) = (Vec::new(), vec![root]);
    while let Some(pid) = pending.pop().filter(|_| threads.len() < MOST_THREADS) {
        for tid in processes::threads(pid).take(MOST_THREADS - threads.len()) {
            threads.push((pid, tid));
            let children = processes::children(pid, tid).into_iter();
            pending.extend(children.filter(|child| !roots.contains(child)));
        }
    }
    threads
}

/// The CPUs on which a thread may run. Zero is the caller.
pub fn mask(tid: u32) -> Option<CpuSet> {
    // The C library's type ends at 1,024 CPUs.
    let mut words = [0u64; 128];
    // SAFETY: the kernel writes no more than the stated size.
    let bytes = unsafe {
        let size = size_of_val(&words);
        libc::syscall(libc::SYS_sched_getaffinity, tid, size, words.as_mut_ptr())
    };
    let words = words.get(..usize::try_from(bytes).ok()? / 8)?;
    Some(CpuSet::from_words(words.into())).filter(|cpus| !cpus.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn reading(cpus: &str, ran: u64, waited: Option<Duration>) -> Reading {
        Reading {
            cpus: cpus.parse().unwrap(),
            ran: Duration::from_millis(ran),
            waited,
            is_runnable: false,
        }
    }

    fn counted(waited: u64) -> Option<Duration> {
        Some(Duration::from_millis(waited))
    }

    #[test]
    fn a_thread_that_mostly_waits_for_a_cpu_is_busy_and_one_that_sleeps_is_not() {
        let before = reading("0", 5000, counted(7000));
        let crowded = reading("0", 5100, counted(7850)).since(Some(&before), SECOND);
        assert_eq!(
            (crowded.busy, crowded.ran, crowded.waited),
            (true, 100, Some(850))
        );
        assert!(
            !reading("0", 5100, counted(7100))
                .since(Some(&before), SECOND)
                .busy
        );
    }

    #[test]
    fn a_mask_that_was_seen_once_does_not_stand_for_the_window() {
        let before = reading("0-3", 0, counted(0));
        let thread = reading("1", 1000, counted(0)).since(Some(&before), SECOND);
        assert_eq!(thread.cpus.to_string(), "0-3");
    }

    #[test]
    fn without_scheduler_statistics_the_state_tells_and_the_wait_is_unknown() {
        let at = |ran, is_runnable| Reading {
            is_runnable,
            ..reading("0", ran, None)
        };
        let thread = at(200, true).since(Some(&at(100, true)), SECOND);
        assert_eq!((thread.busy, thread.waited), (true, None));
        assert!(!at(200, true).since(Some(&at(100, false)), SECOND).busy);
    }
}
