//! Decides which processes are ranks, and of which step.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fabwrap_record::log::{
    Exit, Hardware, Library, Limit, Process, ProcessId, Rank, SettingFile, Status, Time,
};

use super::Node;
use super::classes::ClassSettings;
use super::numbering::{Place, is_spawned, place, place_of};
use crate::grouping::Grouping;
use crate::logs::ProcessLog;
use crate::settings::{self, Settings};

/// These carry rank variables when another launcher starts them.
const LAUNCH_DAEMONS: &[&str] = &[
    "orted",
    "prted",
    "hydra_pmi_proxy",
    "hydra_bstrap_proxy",
    "mpispawn",
    "srun",
    "mpirun",
    "mpiexec",
    "orterun",
    "prterun",
    "ssh",
    "torchrun",
];

/// Rank numbers repeat across steps. This does not, but it holds for one [`super::Job`] only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RankId(pub(super) usize);

/// Ranks that were started together.
pub struct Step {
    pub name: Option<String>,
    /// How many ranks the launcher says there are.
    pub size: Option<u32>,
    /// By `MPI_Comm_spawn`.
    pub is_spawned: bool,
    pub started: Time,
    /// The latest news from any of its nodes.
    pub last_heard: Time,
    pub(super) ranks: Range<usize>,
}

pub struct Member<'a> {
    pub id: RankId,
    pub number: Rank,
    /// Index into the job's steps.
    pub step: usize,
    pub node: Node<'a>,
    /// The process that stands for the rank.
    pub process: &'a ProcessLog,
    /// That one, and any script around it and program before it.
    pub processes: Vec<(Node<'a>, &'a ProcessLog)>,
    pub(super) classes: ClassSettings<'a>,
}

/// Lists of ranks may be of ids or of members.
impl AsRef<RankId> for RankId {
    fn as_ref(&self) -> &RankId {
        self
    }
}

impl AsRef<RankId> for Member<'_> {
    fn as_ref(&self) -> &RankId {
        &self.id
    }
}

impl<'a> Member<'a> {
    pub fn record(&self) -> &'a Process {
        &self.process.record
    }

    pub fn communicates(&self) -> bool {
        self.record().communicates
    }

    pub fn hardware(&self) -> Option<&'a Hardware> {
        self.node.log.hardware.as_ref()
    }

    pub fn limit(&self, name: &str) -> Option<Limit> {
        self.record().limits.get(name).copied()
    }

    /// How it ended, if it has and that is known.
    pub fn status(&self) -> Option<Status> {
        self.exit()?.1.status
    }

    pub fn exit(&self) -> Option<(Time, Exit)> {
        self.process
            .exit
            .map(|(at, exit)| (self.node.time(at), exit))
    }

    pub fn had_ended(&self, at: Time) -> bool {
        self.exit().is_some_and(|(ended, _)| ended <= at)
    }

    /// The file name of what it runs.
    pub fn program(&self) -> &'a str {
        self.process.program()
    }

    /// Those in force, from the environment and from its libraries' files.
    pub fn settings(&self) -> &'a Settings {
        &self.process.settings
    }

    pub fn setting(&self, name: &str) -> Option<&'a str> {
        Some(&self.settings().get(name)?.value)
    }

    pub fn setting_files(&self) -> impl Iterator<Item = &'a SettingFile> + use<'a> {
        let known = &self.node.log.setting_files;
        self.process
            .setting_files
            .iter()
            .filter_map(|path| known.get(path))
    }

    pub fn libraries(&self) -> std::slice::Iter<'a, Library> {
        self.process.libraries.iter()
    }

    /// Its host's kernel, system, CPU and firmware, by name.
    pub fn traits(&self) -> impl Iterator<Item = (&'a String, &'a String)> + use<'a> {
        self.node.log.agent.iter().flat_map(|agent| &agent.traits)
    }

    /// By the start of its name.
    pub fn has_library(&self, name: &str) -> bool {
        self.libraries().any(|it| it.name().starts_with(name))
    }

    /// Whether it has a library that reads the variable. One that is linked in may read any.
    pub fn may_read(&self, name: &str) -> bool {
        let is_linked_in = self.process.record.communicates && self.process.libraries.is_empty();
        is_linked_in || self.libraries().any(|it| settings::is_read_by(name, it))
    }

    /// Whether it is for a library that the rank has shown not to use, as when a site's profile sets it for all jobs.
    pub fn ignores(&self, name: &str) -> bool {
        // Until MPI has started or the rank has ended, it may load more libraries.
        let is_settled = self.record().mpi_world.is_some() || self.exit().is_some();
        self.communicates()
            && is_settled
            && settings::libraries_of(name).is_some()
            && !self.may_read(name)
    }
}

/// A node, and the rank that each of its processes belongs to.
pub(super) type Owners<'a> = (Node<'a>, BTreeMap<ProcessId, RankId>);

/// Of the nodes with a process of some rank, in order of name.
pub(super) fn owners<'a>(members: &[Member<'a>]) -> Vec<Owners<'a>> {
    let mut nodes = BTreeMap::new();
    for rank in members {
        for &(node, process) in &rank.processes {
            let (_, ranks) = nodes.entry(node.name).or_insert((node, BTreeMap::new()));
            ranks.insert(process.record.id, rank.id);
        }
    }
    nodes.into_values().collect()
}

/// The processes that have no owner.
pub(super) fn others<'a>(nodes: &[Node<'a>], owners: &[Owners]) -> Vec<(Node<'a>, &'a ProcessLog)> {
    let of_nodes = nodes.iter().flat_map(|&node| {
        let owned = owners.binary_search_by_key(&node.name, |it| it.0.name).ok();
        let is_owned = move |id| owned.is_some_and(|it| owners[it].1.contains_key(id));
        let others = node
            .log
            .processes
            .iter()
            .filter(move |(id, _)| !is_owned(*id));
        others.map(move |(_, process)| (node, process))
    });
    of_nodes.collect()
}

struct Candidate<'a> {
    node: Node<'a>,
    process: &'a ProcessLog,
    place: Place,
}

impl Candidate<'_> {
    fn started(&self) -> Time {
        self.node.time(self.process.first_seen)
    }

    fn ended(&self) -> Time {
        self.process
            .exit
            .map_or(Time(u64::MAX), |(at, _)| self.node.time(at))
    }
}

/// The processes of one rank.
type Family<'a> = Vec<Candidate<'a>>;

pub fn gather<'a>(
    nodes: &[Node<'a>],
    inherited: &BTreeMap<String, String>,
) -> (Vec<Step>, Vec<Member<'a>>) {
    let all = nodes.iter().flat_map(|&node| candidates(node, inherited));
    let mut candidates = Vec::from_iter(all);
    candidates.sort_by_key(Candidate::started);
    number_the_rest(&mut candidates);

    let number = |it: &Candidate| (it.place.step.clone(), it.place.number);
    let mut by_step = BTreeMap::<(Option<String>, usize), Vec<Family>>::new();
    for ((step, _), candidates) in candidates.into_iter().grouped_by(number) {
        for ((attempt, _), family) in families(candidates) {
            by_step
                .entry((step.clone(), attempt))
                .or_default()
                .push(family);
        }
    }
    let started = |families: &[Family]| families.iter().flatten().map(Candidate::started).min();
    let mut by_step: Vec<_> = by_step.into_iter().collect();
    by_step.sort_by_cached_key(|(_, families)| started(families));

    let (mut steps, mut members) = (Vec::new(), Vec::new());
    for ((name, attempt), families) in by_step {
        let all = || families.iter().flatten();
        let last_heard = all().map(|candidate| candidate.node.last_heard()).max();
        steps.push(Step {
            name: match attempt {
                0 => name,
                _ => Some(format!("{}#{}", name.unwrap_or_default(), attempt + 1)),
            },
            size: all().filter_map(|candidate| candidate.place.size).max(),
            is_spawned: all().any(|it| is_spawned(&it.process.record.numbering)),
            started: started(&families).unwrap_or_default(),
            last_heard: last_heard.unwrap_or_default(),
            ranks: members.len()..members.len() + families.len(),
        });
        for family in families {
            members.push(member(RankId(members.len()), steps.len() - 1, &family));
        }
    }
    (steps, members)
}

/// Whether two processes had the same rank and communicator size at the same time, as those of two jobs do.
fn has_duplicate_ranks(node: Node) -> bool {
    let all = node.log.processes.values();
    let by_place = all.filter_map(|it| Some((it.record.place?, it))).grouped();
    let overlap = |two: &[&ProcessLog]| two[0].exit.is_none_or(|(at, _)| at > two[1].first_seen);
    by_place.values().any(|all| all.windows(2).any(overlap))
}

fn candidates<'a>(node: Node<'a>, inherited: &BTreeMap<String, String>) -> Vec<Candidate<'a>> {
    let is_one_job = !has_duplicate_ranks(node);
    let all = node.log.processes.values().map(|process| Candidate {
        node,
        process,
        place: match is_one_job {
            true => place_of(&process.record, inherited),
            false => place(&process.record.numbering, inherited),
        },
    });
    let all = Vec::from_iter(all);
    let numbers = |it: &Candidate<'a>| (&it.process.record.numbering, it.place.size);
    let by_pid = BTreeMap::from_iter(all.iter().map(|it| (it.process.record.pid, numbers(it))));
    // Whatever numbers its children anew is a launcher, under any name.
    let renumbered = all.iter().filter_map(|it| {
        let claimant = it.process.record.claimant;
        claimant.filter(|pid| by_pid.get(pid) != Some(&numbers(it)))
    });
    let launchers: BTreeSet<_> = renumbered.collect();

    let all = all.into_iter();
    all.filter(|Candidate { process, place, .. }| {
        let record = &process.record;
        let program = process.program().split('.').next();
        if program.is_some_and(|name| LAUNCH_DAEMONS.contains(&name)) {
            // A launcher may open a device to learn the node's layout, but it makes no queue pair.
            let mut queue_pairs = node.log.queue_pairs.values();
            queue_pairs.any(|qp| qp.description.process == record.id)
        } else {
            record.communicates || (place.number.is_some() && !launchers.contains(&record.pid))
        }
    })
    .collect()
}

/// A process that communicates is a rank even if no launcher has numbered it.
fn number_the_rest(candidates: &mut [Candidate]) {
    let places = candidates.iter().map(|candidate| &candidate.place);
    let unnamed = places.filter(|place| place.step.is_none());
    let taken = BTreeSet::from_iter(unnamed.filter_map(|place| place.number));
    let mut free = (0..).map(Rank).filter(|number| !taken.contains(number));
    for Candidate { place, .. } in candidates {
        place.number = place.number.or_else(|| free.next());
    }
}

/// Splits processes that have one number by host, and by attempt: a script may call a launcher
/// several times whose ranks carry no step.
fn families(candidates: Vec<Candidate<'_>>) -> BTreeMap<(usize, &str), Family<'_>> {
    let (mut attempt, mut all_ended) = (0, None);
    let keyed = candidates.into_iter().map(|candidate| {
        let is_outermost = candidate.process.record.claimant.is_none();
        if is_outermost && all_ended.is_some_and(|ended| ended <= candidate.started()) {
            attempt += 1;
        }
        all_ended = all_ended.max(Some(candidate.ended()));
        ((attempt, candidate.node.host), candidate)
    });
    keyed.grouped()
}

fn member<'a>(id: RankId, step: usize, family: &[Candidate<'a>]) -> Member<'a> {
    // Among equals the first wins, which is the outermost.
    let main = family
        .iter()
        .rev()
        .max_by_key(|candidate| (candidate.process.record.communicates, candidate.ended()));
    let main = main.expect("a family has a member");
    Member {
        id,
        number: main.place.number.unwrap_or_default(),
        step,
        node: main.node,
        process: main.process,
        classes: ClassSettings::of(main.process),
        processes: family
            .iter()
            .map(|candidate| (candidate.node, candidate.process))
            .collect(),
    }
}
