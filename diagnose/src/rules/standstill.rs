//! Finds the moment at which to judge a step, and what its ranks did if none made progress then.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_record::log::{
    Call, CallKind, Calls, Communicator, Doing, Ending, HEARTBEAT, Quiet, Time,
};

use super::rank_died;
use super::stalls::TIE;
use crate::job::dumps::{Dump, RankDump};
use crate::job::{Job, Member, RankId, Step, coverage, stacks};
use crate::text;

/// A job that runs on for this long after a signal was not ended by it, as after one Ctrl-C to srun.
const GRACE: Duration = Duration::from_secs(60);

/// When the step was told to end, if it was.
pub fn ending(job: &Job, step: &Step) -> Option<Time> {
    let (at, ending) = job.logs.ending?;
    // Ranks and agents may linger after their launcher has obeyed.
    let has_obeyed = job.logs.exit.is_some_and(|(end, _)| end <= at + GRACE);
    let survived =
        matches!(ending, Ending::Signal(_)) && step.last_heard > at + GRACE && !has_obeyed;
    (!survived && step.last_heard + HEARTBEAT * 2 >= at).then_some(at)
}

/// The last moment before the step began to come apart, or else the latest that is known.
pub fn moment(job: &Job, step: &Step) -> Time {
    let deaths = job
        .members(step)
        .iter()
        .filter_map(rank_died::abnormal_end)
        .map(|(at, _)| at);
    deaths
        .chain(ending(job, step))
        .min()
        .map_or(step.last_heard, |at| at - TIE)
        .min(step.last_heard)
}

/// No running rank of a step makes progress, and some wait.
pub struct Standstill<'a> {
    pub since: Time,
    pub lasted: Duration,
    /// It has lasted for `--idle`. Otherwise it is judged because someone ended or dumped the job.
    pub overdue: bool,
    pub ranks: BTreeMap<RankId, Still<'a>>,
}

pub struct Still<'a> {
    pub quiet: &'a Quiet,
    /// What `quiet` says, corrected by the rank's stacks.
    pub doing: Doing,
    /// It, or its GPU, may also be working.
    pub in_doubt: bool,
    dump: Option<RankDump<'a>>,
}

/// When each running rank is quiet: since when all are, and what each does.
fn all_quiet<'a, 'b>(
    job: &'b Job<'a>,
    step: &Step,
    at: Time,
) -> Option<(Time, Vec<(&'b Member<'a>, &'a Quiet)>)> {
    let running = job.members(step).iter().filter(|rank| !rank.had_ended(at));
    let ranks: Vec<_> = running
        .map(|rank| Some((rank, rank.quiet_at(at)?)))
        .collect::<Option<_>>()?;
    Some((
        ranks
            .iter()
            .map(|(rank, quiet)| rank.node.time(quiet.since))
            .max()?,
        ranks,
    ))
}

/// Since when a running step has been so idle that a dump is due.
pub fn idle_time(job: &Job) -> Option<Time> {
    let latest = job.steps.iter().map(|step| step.last_heard).max()?;
    let running = job
        .steps
        .iter()
        .filter(|step| step.last_heard + HEARTBEAT * 4 >= latest);
    let idle = running.filter_map(|step| {
        let (since, ranks) = all_quiet(job, step, step.last_heard)?;
        let any = |doing| ranks.iter().any(|(_, quiet)| quiet.doing == doing);
        // A rank waits for NCCL on its GPU, which only its stack shows. Ranks that merely compute agree on their counts.
        let mut counts = BTreeMap::new();
        let mut communicators = ranks
            .iter()
            .flat_map(|(_, quiet)| &quiet.calls)
            .flat_map(|calls| &calls.communicators)
            .filter(|it| is_nccl(it));
        let nccl_disagrees = communicators.any(|it| {
            let latest = (it.collectives, &it.last_collective);
            *counts.entry(&it.id).or_insert(latest) != latest
        });
        (step.last_heard >= since + job.thresholds.idle
            && !any(Doing::Io)
            && (any(Doing::Waiting) || nccl_disagrees))
            .then_some(since)
    });
    idle.max()
}

/// For how long none of `ranks` has made progress or done I/O, whatever the cause.
///
/// Ranks that all compute do not stand still, unless they use NCCL, whose waits spin on the CPU.
pub fn stood_still<'r>(
    job: &Job,
    ranks: impl IntoIterator<Item = &'r Member<'r>>,
) -> Option<Duration> {
    let (mut since, mut now, mut first_to_rest) = (Time::default(), None, None::<Time>);
    for rank in ranks {
        if let Some((ended, _)) = rank.exit() {
            since = since.max(ended);
            continue;
        }
        let heard = rank.node.last_heard();
        now = now.max(Some(heard));
        if coverage::silence(job, rank).is_some() {
            since = since.max(heard);
            continue;
        }
        let quiet = rank.quiet_at(heard).filter(|it| it.doing != Doing::Io)?;
        let end_of = |doing| {
            let spell = rank
                .process
                .spells
                .iter()
                .rfind(|it| it.quiet.doing == doing);
            rank.node
                .time(spell.and_then(|it| it.until).unwrap_or(quiet.since))
        };
        since = since
            .max(rank.node.time(quiet.since))
            .max(end_of(Doing::Io));
        let mut communicators = quiet.calls.iter().flat_map(|calls| &calls.communicators);
        let rests_since = match quiet.doing {
            _ if communicators.any(is_nccl) => rank.node.time(quiet.since),
            Doing::Computing => continue,
            _ => end_of(Doing::Computing),
        };
        first_to_rest = Some(first_to_rest.map_or(rests_since, |it| it.min(rests_since)));
    }
    Some(now?.since(since.max(first_to_rest?)))
}

fn is_poll(call: &Call) -> bool {
    [
        "MPI_Test",
        "MPI_Iprobe",
        "MPI_Improbe",
        "MPI_Request_get_status",
        "MPI_Win_test",
    ]
    .iter()
    .any(|name| call.name.starts_with(name))
}

pub fn is_nccl(communicator: &Communicator) -> bool {
    communicator.id.starts_with("nccl-")
}

impl<'a> Standstill<'a> {
    /// One that is to be judged.
    pub fn of(job: &Job<'a>, step: &Step, dumps: &[Dump<'a>]) -> Option<Self> {
        Self::find(job, step, dumps).filter(|it| {
            let ranks = || it.ranks.values();
            let asked = ending(job, step).is_some() || ranks().all(|still| still.dump.is_some());
            !job.succeeded() && (it.overdue || asked) && ranks().any(Still::waits)
        })
    }

    /// However short it is, and also if nobody waits.
    pub fn find(job: &Job<'a>, step: &Step, dumps: &[Dump<'a>]) -> Option<Self> {
        Self::at(job, step, dumps, moment(job, step))
    }

    pub fn at(job: &Job<'a>, step: &Step, dumps: &[Dump<'a>], at: Time) -> Option<Self> {
        let (since, ranks) = all_quiet(job, step, at)?;
        let ranks = ranks.into_iter().map(|(rank, quiet)| {
            let mut taken = dumps
                .iter()
                .filter(|dump| dump.began >= since)
                .filter_map(|dump| dump.ranks.get(&rank.id));
            let dump = taken
                .clone()
                .rfind(|part| part.stacks.is_some_and(|stacks| !stacks.threads.is_empty()))
                .or(taken.next_back())
                .copied();
            (rank.id, Still::new(quiet, dump, rank.process.record.pid))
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
            || (calls().next().is_some() && calls().all(is_last))
    }

    pub fn all_wait(&self) -> bool {
        self.ranks.values().all(Still::waits)
    }

    /// One line for each group of `ranks` that does the same, smallest group first.
    pub fn evidence(&self, job: &Job, ranks: impl IntoIterator<Item = RankId>) -> Vec<String> {
        let mut groups = BTreeMap::<String, Vec<RankId>>::new();
        for rank in ranks {
            groups
                .entry(self.ranks[&rank].words())
                .or_default()
                .push(rank);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
        text::at_most(
            6,
            "group",
            groups
                .into_iter()
                .map(|(words, ranks)| format!("{}: {words}", job.placed(ranks))),
        )
    }
}

impl<'a> Still<'a> {
    fn new(quiet: &'a Quiet, dump: Option<RankDump<'a>>, pid: u32) -> Self {
        let calls = quiet.calls.as_ref().map_or(&[][..], |calls| &calls.current);
        // A program may poll now and then, or listen on a second thread, while it computes.
        let may_work =
            !calls.is_empty() && calls.iter().all(|call| is_poll(call) || call.thread != pid);
        let works = dump.as_ref().and_then(|dump| stacks::computes(dump, pid));
        let doing = match quiet.doing {
            Doing::Waiting if may_work && (dump.is_none() || works == Some(true)) => {
                Doing::Computing
            }
            Doing::Computing | Doing::Sleeping
                if dump.as_ref().is_some_and(stacks::waits_for_gpu) =>
            {
                Doing::Waiting
            }
            doing => doing,
        };
        Self {
            quiet,
            doing,
            in_doubt: (may_work && works.is_none()) || doing != quiet.doing,
            dump,
        }
    }

    pub fn waits(&self) -> bool {
        self.doing == Doing::Waiting
    }

    /// Whether only another rank can end its wait: its main thread is inside an MPI call that does
    /// not return by itself, and no other thread was seen at work.
    pub fn is_held(&self, pid: u32) -> bool {
        let holds =
            |call: &Call| call.thread == pid && call.name.starts_with("MPI_") && !is_poll(call);
        let works = |dump: &RankDump| {
            let threads = dump.stacks.iter().flat_map(|stacks| &stacks.threads);
            let mut others = threads.filter(|thread| thread.tid != pid);
            others.any(|thread| stacks::computes(dump, thread.tid) == Some(true))
        };
        self.waits()
            && self.blocking_calls().iter().any(holds)
            && !self.dump.as_ref().is_some_and(works)
    }

    /// NCCL's calls only enqueue, so its GPU may be at work on something else.
    pub fn waits_for_nccl(&self) -> bool {
        let mut calls = self.blocking_calls().iter();
        calls.any(|call| call.name.starts_with("nccl"))
    }

    pub fn calls(&self) -> Option<&'a Calls> {
        self.quiet.calls.as_ref()
    }

    pub fn communicator(&self, id: &str) -> Option<&'a Communicator> {
        self.calls()?
            .communicators
            .iter()
            .find(|communicator| communicator.id == id)
    }

    /// The calls that it waits in. NCCL's return at once, and the rank then waits for the last.
    pub fn blocking_calls(&self) -> &'a [Call] {
        let Some(calls) = self.calls() else {
            return &[];
        };
        let enqueued = calls
            .last
            .as_ref()
            .filter(|last| calls.current.is_empty() && last.name.starts_with("nccl"));
        enqueued.map_or(&calls.current, std::slice::from_ref)
    }

    /// The communicators on which it waits in a collective.
    pub fn collectives(&self) -> impl Iterator<Item = &'a Communicator> {
        let collectives = self
            .blocking_calls()
            .iter()
            .filter(|call| call.kind == CallKind::Collective);
        collectives.filter_map(|call| self.communicator(call.communicator.as_ref()?))
    }

    fn words(&self) -> String {
        let call = self.blocking_calls().first().filter(|_| self.waits());
        let site = call
            .zip(self.dump.as_ref())
            .and_then(|(call, dump)| stacks::call_site(dump, call.thread));
        let words = match call {
            Some(call) if self.quiet.doing != Doing::Waiting => {
                format!("waits for its GPU after {}", call.name)
            }
            None if self.doing != self.quiet.doing && !self.waits() => {
                "computes between its calls".into()
            }
            _ => activity(self.quiet),
        };
        words
            + &site
                .map(|site| format!(", called from {site}"))
                .unwrap_or_default()
    }
}

/// What a quiet rank does, as in `waits in MPI_Recv from rank 3, tag 7`.
pub fn activity(quiet: &Quiet) -> String {
    let in_kernel = quiet
        .kernel_wait
        .as_ref()
        .map(|name| format!(" (in the kernel's {name})"))
        .unwrap_or_default();
    match (
        quiet.doing,
        quiet
            .calls
            .as_ref()
            .and_then(|calls| Some((calls, calls.current.first()?))),
    ) {
        (Doing::Waiting, Some((calls, call))) => format!("waits in {}", text::call(call, calls)),
        (Doing::Waiting, None) => "polls for completions".into(),
        (Doing::Stopped, _) => "is stopped by a signal or a debugger".into(),
        (Doing::Blocked, _) => format!("is in an uninterruptible wait{in_kernel}"),
        (Doing::Io, _) => "reads or writes files".into(),
        (Doing::Computing, _) => "uses the CPU outside any communication".into(),
        (Doing::Sleeping, _) => format!("sleeps outside any communication{in_kernel}"),
    }
}
