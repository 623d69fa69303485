//! What a step's ranks do when none makes progress: their timelines, corrected by their stacks.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_record::log::{Call, CallKind, Calls, Communicator, Thresholds, Time};
use itertools::Itertools;

use super::ending::{TIE, abnormal_end, ending, first_gave_up, gave_up, moment};
use super::timeline::{Activity, Span};
use crate::grouping::Grouping;
use crate::job::dumps::{Dump, RankDump};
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
    dump: Option<RankDump<'a>>,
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

fn is_poll(call: &Call) -> bool {
    POLLS.iter().any(|name| call.name.starts_with(name))
}

impl<'a> Standstill<'a> {
    /// One that is to be judged.
    pub fn of(job: &Job<'a>, step: &Step, dumps: &[Dump<'a>]) -> Option<Self> {
        Self::at(job, step, dumps, moment(job, step)).filter(|it| {
            let ranks = || it.ranks.values();
            let asked = ending(job, step).or(first_gave_up(job, step)).is_some()
                || ranks().all(|still| still.dump.is_some());
            !job.succeeded() && (it.overdue || asked) && ranks().any(Still::waits)
        })
    }

    /// However short it is, and also if nobody waits.
    pub fn at(job: &Job<'a>, step: &Step, dumps: &[Dump<'a>], at: Time) -> Option<Self> {
        let (since, ranks) = all_quiet(job, step, at)?;
        let ranks = ranks.into_iter().map(|(rank, span)| {
            let recent = dumps.iter().filter(|dump| dump.began >= since);
            let taken = recent.filter_map(|dump| dump.ranks.get(&rank.id).copied());
            // The latest, and one with stacks if there is any.
            let dump = taken.max_by_key(|it| it.threads().next().is_some());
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
        let is_last = |call: &Call| call.name == "MPI_Finalize";
        calls().any(|call| call.kind == CallKind::SetUp && !is_last(call))
            || self
                .ranks
                .values()
                .all(|it| it.blocking_calls().is_empty() && it.span.may_be_starting_nccl())
            || (calls().next().is_some() && calls().all(is_last))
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
        let lines = groups.map(|(words, ranks)| format!("{}: {words}", job.placed(ranks)));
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
        let works = dump.as_ref().and_then(|dump| stacks::computes(dump, pid));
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
            Activity::Waiting if may_work && (dump.is_none() || works == Some(true)) => {
                Activity::Computing
            }
            // It is NCCL's proxy that polls.
            Activity::Waiting if calls.is_empty() && span.has_enqueued() => Activity::WaitingForGpu,
            Activity::Computing | Activity::Sleeping if is_in_cuda || is_first_to_give_up => {
                Activity::WaitingForGpu
            }
            activity => activity,
        };
        let in_doubt = (may_work && works.is_none()) || activity != span.activity;
        let may_work_alone = match span.activity {
            Activity::Waiting => false,
            // It began well into the silence, so others came before it.
            Activity::WaitingForGpu => {
                let Thresholds { stall, idle } = job.thresholds;
                span.since > span.last_progress + stall * 2 && at < span.since + idle
            }
            _ => {
                let returns_are_seen = rank.process.rounds.is_some_and(|it| it.gpu_calls > 0);
                !returns_are_seen && !dump.as_ref().is_some_and(stacks::proxy_runs)
            }
        };
        Self {
            span,
            may_work_alone,
            activity,
            in_doubt,
            dump,
        }
    }

    pub fn waits(&self) -> bool {
        self.activity.is_waiting()
    }

    /// Whether only another rank can end its wait: its main thread is inside an MPI call that does
    /// not return by itself, and no other thread was seen at work.
    pub fn is_held(&self, pid: u32) -> bool {
        let holds =
            |call: &Call| call.thread == pid && call.name.starts_with("MPI_") && !is_poll(call);
        let works = |dump: &RankDump| {
            let mut others = dump.threads().filter(|thread| thread.tid != pid);
            others.any(|thread| stacks::computes(dump, thread.tid) == Some(true))
        };
        self.waits()
            && self.blocking_calls().iter().any(holds)
            && !self.dump.as_ref().is_some_and(works)
    }

    /// For what it has enqueued, or with its GPU at work on something before that.
    pub fn waits_for_nccl(&self) -> bool {
        self.activity == Activity::WaitingForGpu && self.span.has_enqueued()
    }

    /// In a call that enqueues nothing, such as one of MPI or one that frees a communicator.
    pub fn waits_elsewhere(&self) -> bool {
        let is_other =
            |call: &Call| !call.name.starts_with("nccl") || call.name.starts_with("ncclComm");
        self.activity == Activity::Waiting && self.blocking_calls().iter().any(is_other)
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
        let call = self.blocking_calls().first().filter(|_| self.waits());
        let site = call.and_then(|call| stacks::call_site(self.dump.as_ref()?, call.thread));
        let words = match self.activity {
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
            activity if activity != self.span.activity => "computes between its calls".into(),
            _ => self.span.to_string(),
        };
        match site {
            Some(site) => format!("{words}, called from {site}"),
            None => words,
        }
    }
}
