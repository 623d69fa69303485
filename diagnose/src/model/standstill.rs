//! What a step's ranks do when none makes progress: their timelines, corrected by their stacks.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_record::log::{Call, CallKind, Calls, Communicator, Thresholds, Time};
use itertools::Itertools;

use super::attached;
use super::ending::{TIE, abnormal_end, ending, first_gave_up, gave_up, moment};
use super::timeline::{Activity, Span};
use crate::grouping::Grouping;
use crate::job::dumps::{Dump, RankDump};
use crate::job::whereabouts::{LibraryWait, WaitKind, Whereabouts};
use crate::job::{Job, Member, RankId, Step, stacks};
use crate::text;

/// The starts of the names of calls that return at once.
const POLLS: [&str; 5] = [
    "MPI_Test",
    "MPI_Iprobe",
    "MPI_Improbe",
    "MPI_Request_get_status",
    "MPI_Win_test",
];

/// No running rank of a step makes progress, and some wait.
pub struct Standstill<'a> {
    pub since: Time,
    pub lasted: Duration,
    /// It has lasted for `--idle`. Otherwise it is judged because someone ended or dumped the job.
    pub overdue: bool,
    pub ranks: BTreeMap<RankId, Still<'a>>,
}

pub struct Still<'a> {
    pub span: Span<'a>,
    /// What the span says, corrected by the rank's stacks.
    pub activity: Activity,
    /// It, or its GPU, may also be working.
    pub in_doubt: bool,
    /// It waits for its GPU, but that may be one of many waits of a rank that works alone.
    pub may_work_alone: bool,
    /// Where only its stacks show it to wait.
    pub unhooked: Option<LibraryWait<'a>>,
    dump: Option<RankDump<'a>>,
    pid: u32,
}

/// When each running rank is quiet: since when all are, and what each does.
pub(super) fn all_quiet<'a, 'b>(
    job: &'b Job<'a>,
    step: &Step,
    at: Time,
) -> Option<(Time, Vec<(&'b Member<'a>, Span<'a>)>)> {
    let running = job.members(step).iter().filter(|rank| !rank.had_ended(at));
    let ranks = running.map(|rank| Some((rank, rank.timeline().at(at)?)));
    let ranks: Vec<_> = ranks.collect::<Option<_>>()?;
    let since = ranks.iter().map(|(_, span)| span.last_progress).max()?;
    Some((since, ranks))
}

pub(super) fn is_poll(call: &Call) -> bool {
    POLLS.iter().any(|name| call.name.starts_with(name))
}

impl<'a> Standstill<'a> {
    /// One that is to be judged.
    pub fn of(job: &Job<'a>, step: &Step, dumps: &[Dump<'a>]) -> Option<Self> {
        let standstill = Self::at(job, step, dumps, moment(job, step));
        standstill.and_then(|it| it.proved(job, step)).filter(|it| {
            let ranks = || it.ranks.values();
            let asked = ending(job, step).or(first_gave_up(job, step)).is_some()
                || ranks().all(|still| still.dump.is_some());
            !job.succeeded() && (it.overdue || asked) && ranks().any(Still::waits)
        })
    }

    /// If only stacks show waits, the job may be exchanging messages too small to count as progress. Then
    /// it stands still for no longer than its threads are known to have slept.
    fn proved(mut self, job: &Job, step: &Step) -> Option<Self> {
        let Thresholds { stall, idle } = job.thresholds;
        let all = || self.ranks.values();
        // Without the shim, a healthy rank is found waiting for its GPU too.
        let is_on_gpu = |it: &Still| it.span.is_attached && it.activity == Activity::WaitingForGpu;
        let is_certain = |it: &Still| {
            it.waits() && !is_on_gpu(it) && it.unhooked.is_none_or(|it| it.kind == WaitKind::SetUp)
        };
        if all().any(is_certain) || attached::stacks_prove(job, step, &self) {
            return Some(self);
        }
        let spins = |it: &Still| it.unhooked.is_some_and(|it| it.kind == WaitKind::Spinning);
        let some_spin = all().any(|it| is_on_gpu(it) || spins(it));
        let slept = all().filter(|it| !is_on_gpu(it)).filter_map(|still| {
            let thread = still.unhooked.map(|it| it.thread);
            Some(
                still
                    .whereabouts()?
                    .slept(thread.or(some_spin.then_some(still.pid))?),
            )
        });
        let slept = slept.max().filter(|&it| it >= stall.min(idle / 2))?;
        // On a shared CPU, a rank that spins seems to work now hard and now lightly.
        let began = |it: &Still| match spins(it) {
            true => it.span.last_progress,
            false => it.span.since,
        };
        let (at, since) = (self.since + self.lasted, all().map(began).max()?);
        self.overdue &= slept >= idle / 2;
        (self.since, self.lasted) = (since, at.since(since));
        Some(self)
    }

    /// However short it is, and also if nobody waits.
    pub fn at(job: &Job<'a>, step: &Step, dumps: &[Dump<'a>], at: Time) -> Option<Self> {
        let (since, ranks) = all_quiet(job, step, at)?;
        let ranks = ranks.into_iter().map(|(rank, span)| {
            let recent = dumps.iter().filter(|dump| dump.began >= since);
            let taken = recent.filter_map(|dump| dump.ranks.get(&rank.id).copied());
            // The latest, and one with stacks and Python's frames if there is any.
            let dump = taken.max_by_key(|it| it.threads().map(|it| it.python.is_some()).max());
            (rank.id, Still::new(job, rank, span, dump, at))
        });
        Some(Self {
            since,
            lasted: at.since(since),
            overdue: at >= since + job.thresholds.idle,
            ranks: ranks.collect(),
        })
    }

    /// Whether a library may just be slow to start or to end. It then loads files, and talks to the
    /// launcher and to drivers, none of which shows as progress.
    pub fn may_be_setting_up(&self) -> bool {
        let calls = || self.ranks.values().flat_map(Still::blocking_calls);
        calls().any(Call::is_start)
            || self.is_meeting()
            || self
                .ranks
                .values()
                .all(|it| it.blocking_calls().is_empty() && it.span.may_be_starting_nccl())
            || (calls().next().is_some() && calls().all(Call::is_finalize))
    }

    /// Whether ranks wait for the rest to join them for the first time.
    pub fn is_meeting(&self) -> bool {
        let mut waits = self.ranks.values().filter_map(|it| it.unhooked);
        waits.any(|it| it.kind == WaitKind::SetUp)
    }

    /// Whether ranks wait to combine their results. A server's ranks wait for a broadcast of its next request.
    pub fn is_mid_step(&self) -> bool {
        let mut names = self.ranks.values().flat_map(|it| {
            let hooked = it.blocking_calls().iter().filter(|it| it.is_gloo());
            hooked
                .map(|it| &*it.name)
                .chain(it.unhooked.map(|it| it.name))
        });
        names.any(|it| it.contains("reduce") || it.starts_with("gloo::all"))
    }

    pub fn waits_for_nccl(&self) -> bool {
        self.ranks.values().any(Still::waits_for_nccl)
    }

    pub fn all_wait(&self) -> bool {
        self.ranks.values().all(Still::waits)
    }

    /// One line for each group of `ranks` that does the same, smallest group first.
    pub fn evidence(&self, job: &Job, ranks: impl IntoIterator<Item = RankId>) -> Vec<String> {
        let groups = ranks.into_iter().grouped_by(|it| self.ranks[it].words());
        let groups = groups
            .into_iter()
            .sorted_by_key(|(_, it)| (it.len(), it[0]));
        let lines = groups.flat_map(|(words, ranks)| {
            let (first, who) = (&self.ranks[&ranks[0]], job.rank_list([ranks[0]]));
            let children = first.whereabouts().filter(|_| !first.waits());
            let children = children.into_iter().flat_map(|it| it.children()).take(2);
            let own = format!("{}: {words}", job.placed(ranks));
            [own]
                .into_iter()
                .chain(children.map(move |it| format!("{who}'s {it}")))
        });
        text::at_most(6, "group", lines)
    }

    /// The same for all ranks.
    pub fn all_evidence(&self, job: &Job) -> Vec<String> {
        self.evidence(job, self.ranks.keys().copied())
    }
}

impl<'a> Still<'a> {
    fn new(job: &Job, rank: &Member, span: Span<'a>, dump: Option<RankDump<'a>>, at: Time) -> Self {
        let pid = rank.record().pid;
        let calls = span.calls.map_or(&[][..], |calls| &calls.current);
        // A program may poll now and then, or listen on a second thread, while it computes.
        let may_work =
            !calls.is_empty() && calls.iter().all(|call| is_poll(call) || call.thread != pid);
        let sleeps_on_gloo = calls.iter().any(Call::is_gloo)
            && span.kernel_wait.is_some_and(|it| it.contains("futex"));
        let works = dump.as_ref().and_then(|dump| stacks::computes(dump, pid));
        let works = works.or(sleeps_on_gloo.then_some(false));
        let is_unhooked = matches!(
            span.activity,
            Activity::Computing | Activity::Intermittent | Activity::Sleeping
        );
        let current = dump.filter(|it| is_unhooked && (span.is_attached || it.read >= span.since));
        let unhooked = current.and_then(|dump| Whereabouts { dump, pid }.library_wait());
        let awaits_file =
            |tid| dump.is_some_and(|it| it.threads().any(|it| it.tid == tid && it.file.is_some()));
        let unhooked = unhooked.filter(|it| !awaits_file(it.thread));
        let is_in_file_system = calls
            .iter()
            .any(|it| it.is_on_file() && awaits_file(it.thread));
        let last = span.calls.and_then(|it| it.last.as_ref());
        let callers = last
            .filter(|_| span.has_enqueued())
            .map(|it| [pid, it.thread]);
        let is_in_cuda = !span.may_be_starting_nccl()
            && dump
                .as_ref()
                .is_some_and(|it| stacks::waits_for_gpu(it, callers.as_ref().map_or(&[], |it| it)));
        // A watchdog fires only for a rank with work outstanding. Later ones may have seen it go.
        let is_first_to_give_up =
            gave_up(job, rank).is_some_and(|it| it <= at + TIE * 2) && abnormal_end(rank).is_some();
        let activity = match span.activity {
            Activity::Waiting if may_work && works.unwrap_or(dump.is_none()) => Activity::Computing,
            Activity::Waiting if is_in_file_system => Activity::Sleeping,
            // It is NCCL's proxy that polls.
            Activity::Waiting if calls.is_empty() && span.has_enqueued() => Activity::WaitingForGpu,
            Activity::Computing | Activity::Intermittent | Activity::Sleeping
                if is_in_cuda || is_first_to_give_up =>
            {
                Activity::WaitingForGpu
            }
            _ if unhooked.is_some() => Activity::Waiting,
            activity => activity,
        };
        let in_doubt = (may_work && works.is_none()) || activity != span.activity;
        let may_work_alone = match span.activity {
            Activity::Waiting => false,
            // This wait began long after the last progress, so other waits came before it.
            Activity::WaitingForGpu => {
                let Thresholds { stall, idle } = job.thresholds;
                span.since > span.last_progress + stall * 2 && at < span.since + idle
            }
            _ => {
                let returns_are_seen = rank.process.call_totals.is_some_and(|it| it.gpu_calls > 0);
                !returns_are_seen && !dump.as_ref().is_some_and(stacks::proxy_runs)
            }
        };
        Self {
            span,
            may_work_alone,
            activity,
            in_doubt,
            unhooked: unhooked.filter(|_| activity == Activity::Waiting),
            dump,
            pid,
        }
    }

    pub fn whereabouts(&self) -> Option<Whereabouts<'a>> {
        let (dump, pid) = (self.dump?, self.pid);
        Some(Whereabouts { dump, pid })
    }

    pub fn waits(&self) -> bool {
        self.activity.is_waiting()
    }

    /// Whether only another rank can end its wait: its main thread is inside an MPI call that does
    /// not return by itself, and no other thread was seen at work or at a file.
    pub fn is_held(&self, pid: u32) -> bool {
        let holds = |call: &Call| {
            call.thread == pid
                && call.name.starts_with("MPI_")
                && !is_poll(call)
                && (!call.is_on_file() || self.spins())
        };
        let works = |dump: &RankDump| {
            let mut others = dump.threads().filter(|thread| thread.tid != pid);
            others.any(|it| it.file.is_some() || stacks::computes(dump, it.tid) == Some(true))
        };
        self.waits()
            && self.blocking_calls().iter().any(holds)
            && !self.dump.as_ref().is_some_and(works)
    }

    /// As MPI does while it waits for other ranks, and a thread does not while it waits for a file system.
    fn spins(&self) -> bool {
        let mut threads = self.dump.iter().flat_map(|it| it.threads());
        threads.any(|it| it.tid == self.pid && it.state == 'R')
    }

    /// For what it has enqueued, or with its GPU at work on something before that.
    pub fn waits_for_nccl(&self) -> bool {
        self.activity == Activity::WaitingForGpu && self.span.has_enqueued()
    }

    /// In a call that enqueues nothing, such as one of MPI or one that frees a communicator.
    pub fn waits_elsewhere(&self) -> bool {
        let is_other =
            |call: &Call| !call.name.starts_with("nccl") || call.name.starts_with("ncclComm");
        self.activity == Activity::Waiting
            && (self.unhooked.is_some() || self.blocking_calls().iter().any(is_other))
    }

    pub fn last_call(&self) -> Option<&'a Call> {
        self.calls()?.last.as_ref()
    }

    /// NCCL's.
    pub fn communicators(&self) -> impl Iterator<Item = &'a Communicator> + use<'a> {
        let all = self.calls().into_iter().flat_map(|it| &it.communicators);
        all.filter(|it| it.is_nccl())
    }

    pub fn calls(&self) -> Option<&'a Calls> {
        self.span.calls
    }

    pub fn communicator(&self, id: &str) -> Option<&'a Communicator> {
        self.calls()?.communicators.iter().find(|it| it.id == id)
    }

    pub fn blocking_calls(&self) -> &'a [Call] {
        self.calls().map_or(&[], |calls| &calls.current)
    }

    /// The communicators on which it waits in a collective.
    pub fn collectives(&self) -> impl Iterator<Item = &'a Communicator> {
        let calls = self.blocking_calls().iter();
        let collectives = calls.filter(|call| call.kind == CallKind::Collective);
        collectives.filter_map(|call| self.communicator(call.communicator.as_ref()?))
    }

    fn words(&self) -> String {
        // Gloo's threads are not where the program is.
        let call = self.blocking_calls().first().filter(|it| !it.is_gloo());
        let site = call.and_then(|call| stacks::call_site(self.dump.as_ref()?, call.thread));
        let whereabouts = self.whereabouts();
        let site = site
            .or_else(|| whereabouts?.python_line())
            .or_else(|| stacks::call_site(self.dump.as_ref()?, self.unhooked?.thread))
            .filter(|_| self.waits());
        let words = match self.activity {
            _ if self.unhooked.is_some() => {
                format!("waits in {}", self.unhooked.map_or("", |it| it.name))
            }
            Activity::Sleeping if whereabouts.is_some_and(|it| it.waits_for_loader()) => {
                "waits for its DataLoader".into()
            }
            Activity::WaitingForGpu => {
                let span = Span {
                    activity: self.activity,
                    ..self.span
                };
                let last = self
                    .last_call()
                    .zip(self.calls())
                    .filter(|_| self.waits_for_nccl());
                let last = last.map(|(call, calls)| format!(", after {}", text::call(call, calls)));
                format!("{span}{}", last.unwrap_or_default())
            }
            Activity::Computing if self.span.activity.is_waiting() => {
                "computes between its calls".into()
            }
            _ => self.span.to_string(),
        };
        match site {
            Some(site) => format!("{words}, called from {site}"),
            None if self.waits() => words,
            None => words + &whereabouts.map(|it| it.place()).unwrap_or_default(),
        }
    }
}
