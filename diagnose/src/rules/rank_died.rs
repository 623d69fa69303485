//! `rank-died`: a rank ended, or its node went silent, while its peers needed it.

use fabwrap_record::log::{Exit, Status};

use super::prelude::*;
use crate::job::stacks::describe;
use crate::job::whereabouts::own_frame;
use crate::model::coverage::silence;
use crate::model::ending::{
    SIGABRT, SIGTERM, TIE, abnormal_end, deserters, first_gave_up, lost_peer, raised, timed_out,
};

pub const RULE: Rule = Rule::new("rank-died", Domain::Program, 10, Signal::Processes)
    .shows(Death)
    .causes(&[causes(&[Loss, SlowRank], Anywhere, Halting)]);
const LEFT_EARLY: Rule = RULE.shows(Absence).causes(&[HANGS]);
const SILENT: Rule = RULE.shows(Silence).causes(&[HALTS]).domain(Domain::Node);
pub const CHECK: Check = Check::step(&[RULE], &[], |scope| {
    let checks = [silent_nodes, left_early, first_deaths];
    checks.iter().filter_map(|it| it(scope)).collect()
});

const HUP: u8 = 1;
const INT: u8 = 2;
const KILL: u8 = 9;

struct End<'a> {
    rank: &'a Member<'a>,
    at: Time,
    exit: Exit,
}

/// How likely an end is to be a rank's own doing, and not the launcher's clearing up after another.
fn blame(exit: &Exit) -> u8 {
    match exit.status {
        _ if exit.out_of_memory => 4,
        Some(Status::Signal(HUP | INT | SIGTERM)) => 0,
        Some(Status::Signal(KILL)) | None => 1,
        Some(Status::Code(_)) => 2,
        Some(Status::Signal(_)) => 3,
    }
}

fn is_abort(exit: &Exit) -> bool {
    matches!(exit.status, Some(Status::Code(_) | Status::Signal(SIGABRT)))
}

/// Whether they ended because ranks had waited too long. What they waited for is then the finding.
fn are_watchdogs_victims(scope: &Scope, dead: &[End]) -> bool {
    let has_waited = scope.holdup.is_some() || timed_out(scope.job, scope.step).is_some();
    let Some(standstill) = scope.standstill.as_ref().filter(|_| has_waited) else {
        return false;
    };
    let gave_up = first_gave_up(scope.job, scope.step);
    dead.iter().all(|end| {
        let still = standstill.ranks.get(&end.rank.id);
        let waited = still.is_some_and(|it| it.waits_for_nccl());
        gave_up.is_some_and(|at| at <= end.at)
            || (standstill.overdue && waited && is_abort(&end.exit))
    })
}

/// The ranks that wait at the end of the step's logs, or did until they ended.
fn waiting(scope: &Scope, after: Time) -> Vec<RankId> {
    let (job, step) = (scope.job, scope.step);
    let waits = |rank: &&Member| {
        let last = rank.exit().map_or(step.last_heard, |(at, _)| at - TIE);
        last >= after + job.thresholds.stall / 2 && rank.timeline().waits_at(last)
    };
    let waiting = scope.members.iter().filter(waits);
    let heard = waiting.filter(|rank| silence(job, rank).is_none());
    heard.map(|rank| rank.id).collect()
}

fn stalls_toward<'a>(scope: &Scope<'a>, ranks: &BTreeSet<RankId>) -> Vec<&'a Link<'a>> {
    let stalled = scope.links.iter().filter(|it| it.open_stall().is_some());
    stalled
        .filter(|it| it.ends()[1].rank.is_some_and(|to| ranks.contains(&to)))
        .collect()
}

fn add_consequences(job: &Job, finding: &mut Finding, waiting: &[RankId], stalls: &[&Link]) {
    let line = |link: &&Link| format!("no answer since: {}", link.route(job));
    finding.list(2, "connection", stalls.iter().map(line));
    if !waiting.is_empty() {
        finding.add(format!("only waiting: {}", job.rank_list(waiting)));
    }
}

/// The ranks whose end set off the others', with the [`blame`] of the worst.
fn first_to_end<'a>(scope: &Scope<'a>) -> Option<(u8, Vec<End<'a>>)> {
    let deaths = scope.members.iter().filter_map(|rank| {
        let (at, exit) = abnormal_end(rank)?;
        Some(End { rank, at, exit })
    });
    let mut tied = Vec::from_iter(deaths.sorted_by_key(|it| it.at));
    let first = tied.first()?.at;
    if scope.ending().is_some_and(|at| at <= first + TIE * 2) {
        return None;
    }
    tied.retain(|it| it.at <= first + TIE);
    let gone = deserters(scope.job, scope.step)
        .into_iter()
        .sorted_by_key(|it| it.0);
    let gone = gone.filter_map(|(at, rank)| {
        Some(End {
            rank,
            at,
            exit: rank.exit()?.1,
        })
    });
    let (failed, finished): (Vec<_>, Vec<_>) = gone.partition(|it| abnormal_end(it.rank).is_some());
    // Clocks differ, so one that fails of itself may seem to end just after those that it took with it.
    let is_own = |it: &End| !lost_peer(it.rank) && blame(&it.exit) > 0;
    if !failed.is_empty() {
        tied = failed;
    } else if tied.iter().any(is_own) {
        tied.retain(|it| !lost_peer(it.rank));
    } else if !finished.is_empty() {
        tied = finished;
    }
    let mut by_blame = tied.into_iter().grouped_by(|it| blame(&it.exit));
    let (worst, dead) = by_blame.pop_last()?;
    // A rank that is killed outright takes its peers down with errors, which come a moment later.
    let mut killed_first = by_blame.remove(&1).unwrap_or_default();
    killed_first.retain(|it| it.at < dead[0].at);
    let were_killed = worst == 2 && !killed_first.is_empty();
    Some((worst, if were_killed { killed_first } else { dead }))
}

/// As in `raised ValueError at step (train.py:80)`.
fn exception(rank: &Member) -> Option<String> {
    let raised = raised(rank)?;
    let frame = own_frame(&Vec::from_iter(&raised.frames)).or(raised.frames.first())?;
    Some(format!("raised {} at {}", raised.kind, describe(frame)))
}

fn first_deaths(scope: &Scope) -> Option<Finding> {
    let (job, step, members) = (scope.job, scope.step, scope.members);
    let (worst, dead) = first_to_end(scope)?;
    let first = dead[0].at;
    if are_watchdogs_victims(scope, &dead) {
        return None;
    }
    let blamed = BTreeSet::from_iter(dead.iter().map(|it| it.rank.id));

    let (waiting, stalls) = (waiting(scope, first), stalls_toward(scope, &blamed));
    let failed = job.logs.exit.is_some() && !job.succeeded();
    let fell_too = |rank: &&Member| {
        !blamed.contains(&rank.id)
            && (abnormal_end(rank).is_some() || (failed && rank.exit().is_none()))
    };
    let fallen = Vec::from_iter(members.iter().filter(fell_too));
    let is_everyone = blamed.len() == members.len();
    // Ranks take different times to obey a cancellation.
    let took_others_down =
        (worst > 0 && !fallen.is_empty()) || fallen.iter().any(|it| lost_peer(it));
    // A program's own status says nothing new if all of its ranks give it.
    let is_crash = worst >= 3 || (worst == 2 && exception(dead[0].rank).is_some());
    if waiting.is_empty() && stalls.is_empty() && !took_others_down && !(is_everyone && is_crash) {
        return None;
    }

    let End { rank, at, exit } = &dead[0];
    let rule = if dead.iter().all(|it| is_abort(&it.exit)) {
        RULE.shows(Abort)
    } else if blame(exit) <= 1 {
        RULE.domain(Domain::Unknown)
    } else {
        RULE
    };
    let mut finding = Finding::blaming(job, rule, *at, &blamed);
    let verb = if dead.len() == 1 { "was" } else { "were" };
    let exceptions = dead
        .iter()
        .map(|it| (exception(it.rank), it.rank))
        .grouped();
    let shared = exceptions.keys().exactly_one().ok().cloned().flatten();
    let how = shared.unwrap_or_else(|| how_it_ended(exit, verb));
    finding.summary = format!("{} {how}", job.placed(&blamed));
    let lines = exceptions.iter().filter(|_| exceptions.len() > 1);
    let lines = lines
        .filter_map(|(words, ranks)| Some(format!("{} {}", job.rank_list(ranks), words.as_ref()?)));
    finding.list(3, "exception", lines);
    let (who, pid) = (job.rank_list([rank]), rank.record().pid);
    let when = text::duration(at.since(step.started));
    finding.add(format!(
        "{who} (pid {pid}) ended first, {when} into the run"
    ));
    if dead.len() > 1 {
        finding.add("these ranks ended within a second, which is too close to order by different hosts' clocks");
    }
    if exit.out_of_memory {
        finding.add(
            "while it ran, the kernel killed a process of its cgroup or node for lack of memory",
        );
    } else if exit.status == Some(Status::Signal(KILL)) {
        finding.add("the kernel counted no out-of-memory kill there, so a user, a daemon or the launcher sent it");
    }
    add_consequences(job, &mut finding, &waiting, &stalls);
    let (victims, fallen): (Vec<_>, Vec<_>) = fallen.into_iter().partition(|it| lost_peer(it));
    for (words, ranks) in [
        ("failed for want of a peer", victims),
        ("ended after it", fallen),
    ] {
        if !ranks.is_empty() {
            finding.add(format!("{words}: {}", job.rank_list(ranks)));
        }
    }
    finding.fix = match exit.status {
        _ if lost_peer(rank) => "it had lost a peer, or waited too long for one: check the network, and the ranks that fabwrap did not see",
        Some(Status::Code(0)) if !exit.mpi_running => "every rank must make the same collectives: look for uneven batches, or a branch that only it takes",
        _ if is_everyone && worst == 2 => "all ranks fail alike, so look at the program and its input",
        _ if exit.out_of_memory => "give the job more memory, or use fewer ranks on each node",
        Some(Status::Signal(HUP | INT | KILL | SIGTERM)) | None => "look in that host's system log for what ended it; srun --kill-on-bad-exit ends such a job at once",
        _ => "look at that rank's own output or core file; the other ranks' errors follow from it",
    }
    .into();
    if job.succeeded() || job.was_restarted(step) {
        finding.clear(Level::Note);
    }
    Some(finding)
}

fn how_it_ended(exit: &Exit, was: &str) -> String {
    match exit.status {
        _ if exit.out_of_memory => format!("{was} killed for lack of memory"),
        Some(Status::Signal(signal)) => {
            format!("{was} killed by {}", text::signal_name(signal.into()))
        }
        Some(Status::Code(0)) if exit.mpi_running => "exited without MPI_Finalize".into(),
        Some(Status::Code(0)) => "exited with status 0 while the rest still needed it".into(),
        Some(Status::Code(code)) => format!("exited with status {code}"),
        None => "ended without calling exit, and this kernel does not say how".into(),
    }
}

/// Ranks that finished in good order while the rest still expect something of them.
fn left_early(scope: &Scope) -> Option<Finding> {
    let (job, standstill) = (scope.job, scope.standstill.as_ref()?);
    let left = &scope.waits.as_ref()?.departed;
    let since = left
        .iter()
        .filter_map(|&it| Some(job[it].exit()?.0))
        .min()?;
    let mut finding = Finding::blaming(job, LEFT_EARLY, since, left);
    finding.summary = job.placed(left) + " exited with status 0 while the rest still wait";
    finding.add_all(standstill.all_evidence(job));
    finding.fix =
        "this is the program or its library, not the fabric: find why it took a way out that its peers did not"
            .into();
    Some(finding)
}

fn silent_nodes(scope: &Scope) -> Option<Finding> {
    let (job, members) = (scope.job, scope.members);
    let silent = members
        .iter()
        .filter_map(|it| Some((it.id, silence(job, it)?)));
    let (ranks, silences): (BTreeSet<_>, Vec<_>) = silent.unzip();
    let since = ranks.iter().map(|&it| job[it].node.last_heard()).min()?;
    let (waiting, stalls) = (waiting(scope, since), stalls_toward(scope, &ranks));
    // If the rest go on, only the agent or its file system is gone. If they hung before, the silence is not why.
    let began_then = |rank: &Member| {
        let last = rank.timeline().spans().next_back();
        last.is_some_and(|span| span.last_progress.0.abs_diff(since.0) <= 10_000)
    };
    let has_failed = |rank: &Member| abnormal_end(rank).is_some_and(|(at, _)| at > since);
    let missed = waiting.iter().any(|&rank| began_then(&job[rank]))
        || !stalls.is_empty()
        || members.iter().any(has_failed);
    let was_ended = scope.ending().is_some_and(|at| at <= since + TIE * 3);
    if !missed || job.succeeded() || was_ended {
        return None;
    }
    let mut finding = Finding::blaming(job, SILENT, since, &ranks);
    let hosts = finding.host_list();
    finding.summary = format!("{hosts} went silent, with {}", job.rank_list(ranks));
    let longest = text::duration(silences.into_iter().max()?);
    finding.add(format!(
        "its log stops with no rank's end in it, and the other nodes have written on for {longest}"
    ));
    add_consequences(job, &mut finding, &waiting, &stalls);
    let hosts = text::host_argument(finding.hosts.iter().map(String::as_str));
    let command = Command::Run(format!("scontrol show node {hosts}"));
    let advice = "check whether it has crashed, lost power or lost its networks";
    finding.fix = Fix::with(advice, command);
    Some(finding)
}
