//! `rank-died`: a rank ended, or its node went silent, while its peers needed it.

mod reason;

use fabwrap_record::log::{Exit, Status};

use super::prelude::*;
use crate::model::coverage::silence;
use crate::model::ending::{
    SIGABRT, SIGTERM, TIE, abnormal_end, ended_before_peer_failure, exception, first_gave_up,
    lost_peer, raised, timed_out,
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

/// Whether it failed by an error or a crash, and not because it had lost a peer.
pub fn is_own_doing(rank: &Member, exit: &Exit) -> bool {
    blame(exit) >= 2 && !lost_peer(rank)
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
    let gone = ended_before_peer_failure(scope.job, scope.step)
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
    // Clocks differ, so the rank that failed first may seem to end just after those that failed because of it.
    let is_own = |it: &End| !lost_peer(it.rank) && blame(&it.exit) > 0;
    if !failed.is_empty() {
        tied = failed;
    } else if tied.iter().any(is_own) {
        tied.retain(|it| !lost_peer(it.rank));
    } else if !finished.is_empty() {
        tied = finished;
    }
    // MPICH has the members of a communicator exit with the code of the one that aborts it.
    let has_aborted = |it: &End| {
        it.rank
            .process
            .last_calls
            .as_ref()
            .is_some_and(|it| it.abort.is_some())
    };
    if let Some(abort) = tied.iter().find(|it| has_aborted(it)).map(|it| it.at) {
        let is_in_call = |it: &End| {
            it.rank
                .process
                .last_calls
                .as_ref()
                .is_some_and(|it| !it.calls.current.is_empty())
        };
        tied.retain(|it| {
            has_aborted(it) || it.at < abort || blame(&it.exit) > 2 || !is_in_call(it)
        });
    }
    let mut by_blame = tied.into_iter().grouped_by(|it| blame(&it.exit));
    let (worst, dead) = by_blame.pop_last()?;
    // A rank that is killed outright takes its peers down with errors, which come a moment later.
    let mut killed_first = by_blame.remove(&1).unwrap_or_default();
    killed_first.retain(|it| it.at < dead[0].at);
    let were_killed = worst == 2 && !killed_first.is_empty();
    Some((worst, if were_killed { killed_first } else { dead }))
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
    let failed = job.exit.is_some() && !job.succeeded();
    let fell_too = |rank: &&Member| {
        !blamed.contains(&rank.id)
            && (abnormal_end(rank).is_some() || (failed && rank.exit().is_none()))
    };
    let fallen = Vec::from_iter(members.iter().filter(fell_too));
    let is_everyone = blamed.len() == members.len();
    // Ranks take different times to obey a cancellation.
    let took_others_down =
        (worst > 0 && !fallen.is_empty()) || fallen.iter().any(|it| lost_peer(it));
    // A script may make trial launches that fail before its real one, which is the last step.
    let is_last = job.steps.iter().all(|it| it.started <= step.started);
    let has_failed_job = (is_last || dead[0].rank.communicates())
        && (failed || (is_everyone && worst > 1 && job.logs.launch().is_none()));
    let is_crash = is_everyone && (worst >= 3 || (worst == 2 && raised(dead[0].rank).is_some()));
    let is_worth_reporting = took_others_down || is_crash || (has_failed_job && worst > 0);
    let is_missed = !waiting.is_empty() || !stalls.is_empty();
    if !is_missed && !is_worth_reporting {
        return None;
    }

    let (mut finding, has_reason) = describe(scope, &dead, &blamed);
    // The user has the status of a lone program already.
    let is_alone = step.size <= Some(1) && dead[0].rank.record().mpi_world.is_none();
    let is_signal = matches!(dead[0].exit.status, Some(Status::Signal(_)));
    if is_alone && !is_signal && !has_reason && !is_missed && !took_others_down {
        finding.level = Level::Note;
    }
    add_consequences(job, &mut finding, &waiting, &stalls);
    let (victims, fallen): (Vec<_>, Vec<_>) = fallen.into_iter().partition(|it| lost_peer(it));
    for (words, ranks) in [
        ("failed after losing a peer", victims),
        ("ended after it", fallen),
    ] {
        if !ranks.is_empty() {
            finding.add(format!("{words}: {}", job.rank_list(ranks)));
        }
    }
    if job.succeeded() || job.was_restarted(step) {
        finding.clear(Level::Note);
    }
    Some(finding)
}

/// How they ended, and whether more is known of that than a status.
fn describe(scope: &Scope, dead: &[End], blamed: &BTreeSet<RankId>) -> (Finding, bool) {
    let (job, step, is_everyone) = (scope.job, scope.step, dead.len() == scope.members.len());
    let End { rank, at, exit } = &dead[0];
    let rule = if dead.iter().all(|it| is_abort(&it.exit)) {
        RULE.shows(Abort)
    } else if blame(exit) <= 1 {
        RULE.domain(Domain::Unknown)
    } else {
        RULE
    };
    let reason = reason::of(job, rank, *exit);
    let rule = reason.domain.map_or(rule, |it| rule.domain(it));
    let mut finding = Finding::blaming(job, rule, *at, blamed);
    let raisers = dead
        .iter()
        .map(|it| (raised(it.rank).and_then(exception), it.rank))
        .grouped();
    let own = reason.how.filter(|_| raisers.len() == 1);
    let has_reason = own.is_some();
    let how = own.unwrap_or_else(|| how_it_ended(exit));
    let how = match how.strip_prefix("was ") {
        Some(rest) if dead.len() > 1 => format!("were {rest}"),
        _ => how,
    };
    finding.summary = format!("{} {how}", job.placed(blamed));
    let lines = raisers.iter().filter(|_| raisers.len() > 1);
    let lines = lines
        .filter_map(|(words, ranks)| Some(format!("{} {}", job.rank_list(ranks), words.as_ref()?)));
    finding.list(3, "exception", lines);
    let (who, pid) = (job.rank_list([rank]), rank.record().pid);
    let when = text::duration(at.since(step.started));
    finding.add(format!(
        "{who} (pid {pid}) ended first, {when} into the run"
    ));
    for (signal, line) in reason
        .evidence
        .into_iter()
        .filter(|it| !it.1.ends_with(&how))
    {
        finding.cite(signal, [line]);
    }
    let places = dead
        .iter()
        .filter_map(|it| Some((reason::whereabouts(it.rank)?, it.rank)));
    let line = |(place, ranks)| format!("{} ended {place}", job.rank_list(ranks));
    finding.cite(
        Signal::Calls,
        text::at_most(3, "place", places.grouped().into_iter().map(line)),
    );
    if finding.hosts.len() > 1 && !is_everyone {
        finding.add("these ranks ended within a second, which is too close to order by different hosts' clocks");
    }
    let advice = match exit.status {
        _ if lost_peer(rank) => {
            "it had lost a peer, or waited too long for one: check the network, and the ranks that fabwrap did not see"
        }
        Some(Status::Code(0)) if !exit.mpi_running => {
            "every rank must make the same collectives: look for uneven batches, or a branch that only it takes"
        }
        _ if is_everyone && blame(exit) == 2 => {
            "all ranks fail alike, so look at the program's own message, and at its input"
        }
        Some(Status::Signal(HUP | INT | KILL | SIGTERM)) | None => {
            "look in that host's system log for what ended it; srun --kill-on-bad-exit ends such a job at once"
        }
        _ => "look at that rank's own output or core file; the other ranks' errors follow from it",
    };
    finding.fix = reason.fix.unwrap_or(advice.into()).into();
    (finding, has_reason)
}

fn how_it_ended(exit: &Exit) -> String {
    match exit.status {
        Some(Status::Signal(signal)) => {
            format!("was killed by {}", text::signal_name(signal.into()))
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
        "this is the program or its library, not the fabric: find why it finished before its peers"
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
