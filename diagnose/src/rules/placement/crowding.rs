//! Finds more busy threads than CPUs: `cpu-overlap`, `cpu-starved` and `cpu-narrowed`.

use fabwrap_record::log::{CpuSet, ThreadGroup};

use super::{HOLDS_BACK, Host, SHORTEST};
use crate::job::placement::Layer;
use crate::rules::prelude::*;

use crate::logs::Phase;

pub const CPU_NARROWED: Rule =
    Rule::new("cpu-narrowed", Domain::Program, 80, Signal::Cpu).causes(HOLDS_BACK);
pub const CPU_OVERLAP: Rule =
    Rule::new("cpu-overlap", Domain::Settings, 81, Signal::Cpu).causes(HOLDS_BACK);
pub const CPU_STARVED: Rule =
    Rule::new("cpu-starved", Domain::Settings, 82, Signal::Cpu).causes(HOLDS_BACK);

/// A shortage of CPUs counts if it lasts for the rank's busy time divided by this, or for `LONG`.
const PART_OF_BUSY_TIME: u32 = 4;
const LONG: Duration = Duration::from_secs(60);
/// The share of their time that threads must spend waiting. Three on two CPUs spend a third.
const WAITING: f64 = 0.15;
/// This many busy threads for each CPU are too many. One helper thread beside many workers stays below it.
const TOO_MANY: f64 = 1.5;
/// Libraries have a helper thread at work while they start.
const SHORTEST_FOR_THREADS: Duration = Duration::from_secs(4);

/// One rank that is short of CPUs, as it was in the longest such phase.
pub struct Crowded<'a> {
    pub rank: &'a Member<'a>,
    pub rule: Rule,
    pub since: Time,
    /// Over all such phases.
    pub lasted: Duration,
    pub busy: Busy,
    /// The CPUs that are shared, and by how many ranks.
    pub shared: CpuSet,
    pub sharers: usize,
    /// Allowed to the job, and in no busy thread's mask.
    pub spare: CpuSet,
    /// Its launch has more ranks than CPUs, on request or without any binding.
    pub is_oversubscribed: bool,
}

impl Crowded<'_> {
    /// No binding would serve them better.
    pub fn has_too_many_threads(&self) -> bool {
        self.rule == CPU_STARVED && (self.spare.is_empty() || self.sharers > 1)
    }
}

/// Some of a rank's busy threads, together.
#[derive(Clone)]
pub struct Busy {
    pub cpus: CpuSet,
    pub threads: u32,
    pub has_children: bool,
    /// The share of its time that they spent on a run queue, if the kernel counts it.
    pub waiting: Option<f64>,
}

impl Busy {
    fn of(groups: &[&ThreadGroup]) -> Self {
        let ran: f64 = groups.iter().map(|group| group.ran as f64).sum();
        let waits = groups.iter().map(|group| Some(group.waited? as f64));
        let waited: Option<f64> = waits.sum();
        let threads = groups.iter().map(|group| group.threads);
        Self {
            cpus: CpuSet::union(groups.iter().map(|group| &group.cpus)),
            threads: threads.fold(0, u32::saturating_add),
            has_children: groups.iter().any(|group| group.children),
            waiting: waited.map(|waited| waited / (waited + ran).max(1.0)),
        }
    }

    fn waits(&self) -> bool {
        self.waiting.is_none_or(|share| share >= WAITING)
    }
}

struct BusyRank<'a> {
    rank: &'a Member<'a>,
    groups: Vec<&'a ThreadGroup>,
    all: Busy,
}

/// At most one entry for each rank: the kind of crowd that it was in for longest.
pub fn find<'a>(host: &Host<'a>) -> Vec<Crowded<'a>> {
    let mut owners = BTreeMap::new();
    for &rank in &host.ranks {
        let own = rank.processes.iter();
        let here = own.filter(|(node, _)| node.name == host.node.name);
        owners.extend(here.map(|(_, process)| (process.record.id, rank)));
    }
    let mut phases: Vec<_> = host.node.log.placement.phases.iter().collect();
    phases.sort_by_key(|phase| std::cmp::Reverse(phase.length));

    let mut busy_time = BTreeMap::<RankId, Duration>::new();
    let mut found = BTreeMap::<(RankId, Rule, bool), Crowded>::new();
    for phase in phases {
        let owned = phase
            .busy
            .iter()
            .filter_map(|(it, group)| Some((*owners.get(it)?, group)));
        let mut ranks = Vec::new();
        for own in owned.grouped_by(|(rank, _)| rank.id).into_values() {
            let (rank, groups) = (own[0].0, own.iter().map(|it| it.1).collect_vec());
            let total = busy_time.entry(rank.id).or_default();
            *total = total.saturating_add(phase.length);
            let all = Busy::of(&groups);
            ranks.push(BusyRank { rank, groups, all });
        }
        for new in in_phase(host, phase, &ranks) {
            if new.has_too_many_threads() && is_starting_mpi(new.rank, phase) {
                continue;
            }
            let (since, lasted) = (new.since, new.lasted);
            let key = (new.rank.id, new.rule, new.is_oversubscribed);
            let entry = found.entry(key).and_modify(|known| {
                known.since = known.since.min(since);
                known.lasted = known.lasted.saturating_add(lasted);
            });
            entry.or_insert(new);
        }
    }

    let mut found: Vec<_> = found.into_values().collect();
    found.retain(|it| {
        let shortest = if it.has_too_many_threads() {
            SHORTEST_FOR_THREADS
        } else {
            SHORTEST
        };
        it.lasted >= (busy_time[&it.rank.id] / PART_OF_BUSY_TIME).clamp(shortest, LONG)
    });
    found.sort_by_key(|it| {
        let longest_first = std::cmp::Reverse(it.lasted);
        (it.rank.id, it.is_oversubscribed, longest_first)
    });
    found.dedup_by_key(|it| it.rank.id);
    found
}

/// UCX's own thread spins beside the main one for as long as it takes to connect the ranks.
fn is_starting_mpi(rank: &Member, phase: &Phase) -> bool {
    let users = &rank.node.log.messaging.users;
    let has_begun = rank.has_library("libmpi") && users.contains_key(&rank.record().id);
    let started = rank.process.mpi_started;
    has_begun && started.is_none_or(|it| phase.began + phase.length <= it)
}

fn in_phase<'a>(host: &Host, phase: &Phase, ranks: &[BusyRank<'a>]) -> Vec<Crowded<'a>> {
    if !ranks.iter().any(|it| it.all.waits()) {
        return Vec::new();
    }
    let used = CpuSet::union(phase.busy.iter().map(|(_, group)| &group.cpus));
    let allowed = host.topology.allowed.as_ref();
    let spare = allowed.map_or_else(CpuSet::default, |allowed| allowed.without(&used));
    let crowded = |rank, rule, busy: &Busy| Crowded {
        rank,
        rule,
        since: host.node.time(phase.began),
        lasted: phase.length,
        busy: busy.clone(),
        shared: busy.cpus.clone(),
        sharers: 1,
        spare: spare.clone(),
        is_oversubscribed: false,
    };

    let mut found = BTreeMap::new();
    let masks: Vec<_> = ranks.iter().map(|it| &it.all.cpus).collect();
    for (shared, inside) in outnumbered(&masks) {
        let inside: Vec<_> = inside.into_iter().map(|index| &ranks[index]).collect();
        if !inside.iter().any(|it| it.all.waits()) {
            continue;
        }
        for it in &inside {
            found.entry(it.rank.id).or_insert_with(|| Crowded {
                is_oversubscribed: is_oversubscribed(host, it, &shared, &spare),
                shared: shared.clone(),
                sharers: inside.len(),
                ..crowded(it.rank, CPU_OVERLAP, &it.all)
            });
        }
    }
    for it in ranks.iter().filter(|_| !spare.is_empty()) {
        if let Some((rule, busy)) = starved(host, it) {
            found
                .entry(it.rank.id)
                .or_insert_with(|| crowded(it.rank, rule, &busy));
        }
    }
    // Whatever the binding, the ranks that share some CPUs may together have too many threads for them.
    for cpus in BTreeSet::from_iter(masks) {
        let inside = Vec::from_iter(ranks.iter().filter(|it| it.all.cpus.is_subset(cpus)));
        let groups = inside.iter().flat_map(|it| it.groups.iter().copied());
        let together = Busy::of(&groups.collect_vec());
        let room = cpus.len().max(inside.len() as u32);
        if f64::from(together.threads) < f64::from(room) * TOO_MANY || !together.waits() {
            continue;
        }
        // NCCL's and CUDA's threads spin by design, and no variable sets their number.
        for it in inside
            .iter()
            .filter(|it| it.all.threads > 1 && !it.rank.has_library("libnccl"))
        {
            if found.get(&it.rank.id).is_none_or(|it| it.is_oversubscribed) {
                let sharers = inside.len();
                found.insert(
                    it.rank.id,
                    Crowded {
                        sharers,
                        ..crowded(it.rank, CPU_STARVED, &together)
                    },
                );
            }
        }
    }
    found.into_values().collect()
}

/// The sets of CPUs that hold more of these masks than they have CPUs, smallest first, each with
/// the indexes of those masks.
pub fn outnumbered(masks: &[&CpuSet]) -> Vec<(CpuSet, Vec<usize>)> {
    let distinct: BTreeSet<&CpuSet> = masks.iter().copied().collect();
    // Masks that overlap in part can be too many together, though none holds another.
    let mut clusters: Vec<CpuSet> = Vec::new();
    for &mask in &distinct {
        let touched: Vec<_> = clusters.extract_if(.., |it| it.overlaps(mask)).collect();
        clusters.push(CpuSet::union(touched.iter().chain([mask])));
    }
    let candidates: BTreeSet<_> = distinct.into_iter().chain(&clusters).collect();
    let mut found = Vec::new();
    for cpus in candidates {
        let inside = (0..masks.len()).filter(|&index| masks[index].is_subset(cpus));
        let inside: Vec<_> = inside.collect();
        if inside.len() > cpus.len() as usize {
            found.push((cpus.clone(), inside));
        }
    }
    found.sort_by_key(|(cpus, _)| cpus.len());
    found
}

/// Whether it is the number of ranks, and no binding, that makes them share.
fn is_oversubscribed(host: &Host, it: &BusyRank, shared: &CpuSet, spare: &CpuSet) -> bool {
    let settings = &it.rank.record().settings;
    let says = |word: &str| {
        let policies = settings.iter().filter(|it| it.0.ends_with("_policy"));
        let mut parts = policies.flat_map(|(_, value)| value.split([':', ',']));
        parts.any(|part| part.eq_ignore_ascii_case(word))
    };
    let is_on = |name| {
        let value = settings.get(name);
        value.is_some_and(|value| !["0", "false", ""].contains(&value.as_str()))
    };
    let allows_more_ranks = says("oversubscribe")
        || is_on("SLURM_OVERCOMMIT")
        || is_on("OMPI_MCA_rmaps_base_oversubscribe")
        || is_on("OMPI_MCA_mpi_oversubscribe");
    let is_unbound = |cpus| match it.rank.layer(cpus).0 {
        Layer::Unbound => true,
        // One core for several ranks is an allocation that was meant for one task.
        Layer::Cpuset => !host.topology.is_one_core(cpus),
        _ => false,
    };
    // Asking for more ranks than CPUs is not asking to leave CPUs unused.
    let is_within_its_own = it.all.cpus != *shared && is_unbound(shared);
    is_unbound(&it.all.cpus)
        || is_within_its_own
        || says("overload-allowed")
        || (allows_more_ranks && spare.is_empty())
}

/// The rank's threads that are too many for their CPUs, and the rule that says why.
fn starved(host: &Host, it: &BusyRank) -> Option<(Rule, Busy)> {
    let masks = it.groups.iter().map(|group| &group.cpus);
    let masks: BTreeSet<_> = masks.filter(|&cpus| *cpus != it.all.cpus).collect();
    let found = [&it.all.cpus].into_iter().chain(masks).filter_map(|cpus| {
        let inside = it.groups.iter().filter(|group| group.cpus.is_subset(cpus));
        let busy = Busy::of(&inside.copied().collect::<Vec<_>>());
        if busy.threads <= cpus.len() || !busy.waits() {
            return None;
        }
        let has_shrunk = match it.rank.layer(cpus) {
            (Layer::Program, before) => before.is_some_and(|before| before.len() > cpus.len()),
            // OpenMP spreads its own threads, but children inherit the main thread's place.
            (Layer::LauncherOrOpenMp, _) => busy.has_children,
            _ => false,
        };
        let is_whole = *cpus == it.all.cpus || busy.has_children;
        if has_shrunk && is_whole && host.topology.is_one_core(cpus) {
            Some((CPU_NARROWED, busy))
        } else {
            (busy.threads >= 2 * cpus.len()).then_some((CPU_STARVED, busy))
        }
    });
    found.min_by_key(|(rule, _)| *rule != CPU_NARROWED)
}
