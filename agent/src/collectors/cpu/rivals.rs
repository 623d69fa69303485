//! Finds the processes outside the job that take its CPUs. The host is searched only while a rank
//! waits for a CPU although the job's own threads would fit.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use fabwrap_node::{host, processes};
use fabwrap_record::log::{Contention, CpuSet, CpuWindow, ProcessId, Rival, ThreadGroup};

use super::threads::{CLOCK_TICK, mask};

/// As shares of a window: a thread's waiting, and the running of all others on its CPUs.
const WAITING: f64 = 0.25;
const TAKEN: f64 = 0.25;
const MOST_RIVALS: usize = 3;
/// `PF_KTHREAD`. The kernel's threads may be doing the job's own work, as for Soft-RoCE.
const KERNEL_THREAD: u32 = 0x20_0000;

pub struct Rivals {
    /// What the job's processes have in their environment.
    mark: OsString,
    /// At the start of the window, if a rank was short of CPU time before it.
    before: Option<Reading>,
    /// The totals, and how long they had lasted when they were last logged.
    totals: BTreeMap<ProcessId, (Contention, u64)>,
}

/// Totals in milliseconds.
struct Reading {
    /// By pid: its own and its ended children's, with its name.
    ran: HashMap<u32, ([u64; 2], String)>,
    /// By CPU: in user mode, and idle. The first also has the processes that cannot be seen, or did not last.
    cpus: BTreeMap<u32, [u64; 2]>,
}

fn milliseconds(ticks: u64) -> u64 {
    ticks.saturating_mul(CLOCK_TICK.as_millis() as u64)
}

impl Reading {
    fn take() -> Self {
        let stats = processes::all().filter_map(processes::stat);
        let ran = stats.filter(|it| it.flags & KERNEL_THREAD == 0).map(|it| {
            let ticks = [it.utime + it.stime, (it.cutime + it.cstime) as u64];
            (it.pid as u32, (ticks.map(milliseconds), it.comm))
        });
        let table = host::read("/proc/stat").unwrap_or_default();
        let cpus = table.lines().filter_map(|line| {
            let words = line
                .strip_prefix("cpu")?
                .split(' ')
                .map(|it| it.parse::<u64>().ok());
            let [cpu, user, nice, _, idle, ..] = words.collect::<Option<Vec<_>>>()?[..] else {
                return None;
            };
            Some((cpu as u32, [user + nice, idle].map(milliseconds)))
        });
        Self {
            ran: ran.collect(),
            cpus: cpus.collect(),
        }
    }
}

impl Rivals {
    pub fn new(mark: OsString) -> Self {
        Self {
            mark,
            before: None,
            totals: BTreeMap::new(),
        }
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.totals.remove(&process);
    }

    /// The totals that have grown by enough to be logged. `is_sampled` is for the pids in `window`.
    pub fn follow(
        &mut self,
        window: &CpuWindow,
        is_sampled: impl Fn(u32) -> bool,
    ) -> Vec<Contention> {
        let groups = || window.loads.iter().flat_map(|it| &it.groups);
        let on = |cpus: &CpuSet| Vec::from_iter(groups().filter(|it| it.cpus.overlaps(cpus)));
        let is_starved = |group: &&ThreadGroup| {
            let waited = group.waited.unwrap_or(0) as f64;
            let threads = || {
                on(&group.cpus)
                    .into_iter()
                    .filter(|it| it.busy)
                    .map(|it| it.threads)
            };
            group.busy
                && waited >= WAITING * (waited + group.ran as f64)
                && threads().sum::<u32>() <= group.cpus.len()
        };
        let starved = window.loads.iter();
        let starved = Vec::from_iter(
            starved.filter_map(|it| Some((it.process, it.groups.iter().find(is_starved)?))),
        );
        let after = (!starved.is_empty()).then(Reading::take);
        let Some((before, after)) =
            std::mem::replace(&mut self.before, after).zip(self.before.as_ref())
        else {
            return Vec::new();
        };

        let least = (TAKEN * window.length as f64) as u64;
        let all = after.ran.iter().filter_map(|(&pid, (totals, name))| {
            let earlier = before.ran.get(&pid).map_or([0; 2], |it| it.0);
            let [own, children] = [0, 1].map(|it| totals[it].saturating_sub(earlier[it]));
            let ran = own + if is_sampled(pid) { children } else { 0 };
            let cpus = (ran > 0).then(|| mask(pid))??;
            // Read only for a process that runs, since reading `environ` waits for that process's memory lock.
            let is_marked = || {
                processes::strings(pid, "environ")
                    .iter()
                    .any(|it| it == self.mark.as_bytes())
            };
            let is_ours = is_sampled(pid) || name == "fabwrap" || (ran >= least / 2 && is_marked());
            Some((
                is_ours,
                Rival {
                    pid,
                    name: name.clone(),
                    cpus,
                    ran,
                },
            ))
        });
        let all = Vec::from_iter(all);

        let mut grown = Vec::new();
        for (process, group) in starved {
            let (ours, rivals): (Vec<_>, Vec<_>) = all
                .iter()
                .filter(|it| it.1.cpus.overlaps(&group.cpus))
                .partition(|it| it.0);
            let [used, idle] = [0, 1].map(|column| {
                let growth = |cpu| {
                    Some(
                        after.cpus.get(&cpu)?[column]
                            .saturating_sub(before.cpus.get(&cpu)?[column]),
                    )
                };
                group.cpus.iter().filter_map(growth).sum::<u64>()
            });
            // A process's mask is that of its main thread.
            let threads: u64 = on(&group.cpus).into_iter().map(|it| it.ran).sum();
            let own = threads.max(ours.iter().map(|it| it.1.ran).sum());
            // One that may also run elsewhere may not have run here.
            let runs_only_here = |it: &&Rival| it.cpus.is_subset(&group.cpus);
            let rivals = rivals
                .into_iter()
                .map(|it| &it.1)
                .filter(|it| it.ran >= least / 2);
            let rivals = Vec::from_iter(rivals);
            let seen: u64 = rivals
                .iter()
                .copied()
                .filter(runs_only_here)
                .map(|it| it.ran)
                .sum();
            // With a CPU idle, it waits for another reason, such as its quota.
            if idle < least && used.saturating_sub(own).max(seen) >= least {
                let (totals, logged) = self.totals.entry(process).or_default();
                totals.process = process;
                add(totals, window.length, group, &rivals);
                if totals.lasted > *logged + *logged / 4 {
                    *logged = totals.lasted;
                    grown.push(totals.clone());
                }
            }
        }
        grown
    }
}

fn add(totals: &mut Contention, length: u64, group: &ThreadGroup, rivals: &[&Rival]) {
    totals.lasted += length;
    totals.ran += group.ran;
    totals.waited += group.waited.unwrap_or(0);
    totals.cpus = group.cpus.clone();
    let known = BTreeSet::from_iter(totals.rivals.iter().map(|it| it.pid));
    for rival in &mut totals.rivals {
        rival.ran += rivals
            .iter()
            .find(|it| it.pid == rival.pid)
            .map_or(0, |it| it.ran);
    }
    totals.rivals.extend(
        rivals
            .iter()
            .filter(|it| !known.contains(&it.pid))
            .map(|&it| it.clone()),
    );
    totals.rivals.sort_by_key(|it| std::cmp::Reverse(it.ran));
    totals.rivals.truncate(MOST_RIVALS);
}
