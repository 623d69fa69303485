//! `rank-died`: a rank ended, or its node went silent, while its peers needed it.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{Doing, Exit, Status, Time};

use super::places::route;
use super::stalls::{Stall, TIE};
use super::standstill::{self, Standstill};
use super::wait_graph::WaitGraph;
use crate::job::coverage::silence;
use crate::job::{Job, Member, RankId, Step};
use crate::{Finding, Level, Rule, State, text};

const HUP: u8 = 1;
const INT: u8 = 2;
const KILL: u8 = 9;
const TERM: u8 = 15;

pub fn abnormal_end(rank: &Member) -> Option<(Time, Exit)> {
    rank.exit()
        .filter(|(_, exit)| exit.status != Some(Status::Code(0)) || exit.mpi_running)
}

/// How likely an end is to be a rank's own doing, and not the launcher's clearing up after another.
fn blame(exit: &Exit) -> u8 {
    match exit.status {
        _ if exit.out_of_memory => 4,
        Some(Status::Signal(HUP | INT | TERM)) => 0,
        Some(Status::Signal(KILL)) | None => 1,
        Some(Status::Code(_)) => 2,
        Some(Status::Signal(_)) => 3,
    }
}

/// The ranks that wait at the end of the step's logs, or did until they ended.
fn waiting(job: &Job, step: &Step, after: Time) -> Vec<RankId> {
    let waits = |rank: &&Member| {
        let last = rank.exit().map_or(step.last_heard, |(at, _)| at - TIE);
        last >= after + job.thresholds.stall / 2
            && rank
                .quiet_at(last)
                .is_some_and(|quiet| quiet.doing == Doing::Waiting)
    };
    job.members(step)
        .iter()
        .filter(waits)
        .filter(|rank| silence(job, rank).is_none())
        .map(|rank| rank.id)
        .collect()
}

fn stalls_toward<'a>(stalls: &'a [Stall], ranks: &BTreeSet<RankId>) -> Vec<&'a Stall<'a>> {
    stalls
        .iter()
        .filter(|stall| {
            stall.cleared.is_none()
                && stall
                    .connection
                    .to
                    .is_some_and(|to| ranks.contains(&to.rank))
        })
        .collect()
}

fn consequences(job: &Job, waiting: Vec<RankId>, stalls: &[&Stall]) -> Vec<String> {
    let mut lines = text::at_most(
        2,
        "connection",
        stalls
            .iter()
            .map(|stall| format!("no answer since: {}", route(job, &stall.connection))),
    );
    lines
        .extend((!waiting.is_empty()).then(|| format!("only waiting: {}", job.rank_list(waiting))));
    lines
}

pub fn first_deaths(job: &Job, step: &Step, stalls: &[Stall]) -> Option<Finding> {
    let members = job.members(step);
    let deaths: Vec<_> = members
        .iter()
        .filter_map(|rank| Some((rank, abnormal_end(rank)?)))
        .collect();
    let first = deaths.iter().map(|(_, (at, _))| *at).min()?;
    if standstill::ending(job, step).is_some_and(|ending| ending <= first + TIE * 2)
        || !members.iter().any(|rank| rank.process.record.communicates)
    {
        return None;
    }
    let tied = || deaths.iter().filter(|(_, (at, _))| *at <= first + TIE);
    let worst = tied().map(|(_, (_, exit))| blame(exit)).max()?;
    let (mut dead, others): (Vec<_>, Vec<_>) =
        tied().partition(|(_, (_, exit))| blame(exit) == worst);
    // A rank that is killed outright takes its peers down with errors, which come a moment later.
    let killed_first: Vec<_> = others
        .into_iter()
        .filter(|(_, (at, exit))| blame(exit) == 1 && dead.iter().all(|(_, (later, _))| at < later))
        .collect();
    if worst == 2 && !killed_first.is_empty() {
        dead = killed_first;
    }
    dead.sort_by_key(|(_, (at, _))| *at);
    let blamed: BTreeSet<_> = dead.iter().map(|(rank, _)| rank.id).collect();

    let (waiting, stalls) = (waiting(job, step, first), stalls_toward(stalls, &blamed));
    let failed = job.logs.exit.is_some() && !job.succeeded();
    let fell_too = |rank: &&Member| {
        !blamed.contains(&rank.id)
            && (abnormal_end(rank).is_some() || (failed && rank.exit().is_none()))
    };
    let fallen: Vec<_> = members
        .iter()
        .filter(fell_too)
        .map(|rank| rank.id)
        .collect();
    let is_everyone = blamed.len() == members.len();
    // Ranks take different times to obey a cancellation.
    let took_others_down = worst > 0 && !fallen.is_empty();
    if waiting.is_empty() && stalls.is_empty() && !took_others_down && !(is_everyone && worst >= 3)
    {
        return None;
    }

    let (rank, (at, exit)) = &dead[0];
    let mut finding = Finding::blaming(job, Rule::RankDied, *at, blamed.iter().copied());
    finding.summary = format!(
        "{} {}",
        job.placed(blamed.iter().copied()),
        how_it_ended(exit)
    );
    finding.evidence.push(format!(
        "{} (pid {}) ended first, {} into the run",
        job.rank_list([rank.id]),
        rank.process.record.pid,
        text::duration(at.since(step.started))
    ));
    if dead.len() > 1 {
        finding.evidence.push("these ranks ended within a second, which is too close to order by different hosts' clocks".into());
    }
    if exit.out_of_memory {
        finding.evidence.push(
            "while it ran, the kernel killed a process of its cgroup or node for lack of memory"
                .into(),
        );
    } else if exit.status == Some(Status::Signal(KILL)) {
        finding.evidence.push("the kernel counted no out-of-memory kill there, so a user, a daemon or the launcher sent it".into());
    }
    finding.evidence.extend(consequences(job, waiting, &stalls));
    finding
        .evidence
        .extend((!fallen.is_empty()).then(|| format!("ended after it: {}", job.rank_list(fallen))));
    finding.fix = match exit.status {
        _ if exit.out_of_memory => "give the job more memory, or use fewer ranks on each node",
        Some(Status::Signal(HUP | INT | KILL | TERM)) | None => "look in that host's system log for what ended it; srun --kill-on-bad-exit ends such a job at once",
        _ => "look at that rank's own output or core file; the other ranks' errors follow from it",
    }
    .into();
    if job.succeeded() || was_restarted(job, step) {
        (finding.level, finding.state) = (Level::Note, State::Cleared);
    }
    Some(finding)
}

/// Elastic launchers replace their workers.
fn was_restarted(job: &Job, step: &Step) -> bool {
    let is_restart = |rank: &Member| {
        rank.process
            .record
            .numbering
            .get(fabwrap_record::numbering::RESTART)
            .is_some_and(|count| count != "0")
    };
    job.steps
        .iter()
        .any(|later| later.started > step.started && job.members(later).iter().any(is_restart))
}

fn how_it_ended(exit: &Exit) -> String {
    match exit.status {
        _ if exit.out_of_memory => "was killed for lack of memory".into(),
        Some(Status::Signal(signal)) => {
            format!("was killed by {}", text::signal_name(signal.into()))
        }
        Some(Status::Code(0)) if exit.mpi_running => "exited without MPI_Finalize".into(),
        Some(Status::Code(code)) => format!("exited with status {code}"),
        None => "ended without calling exit, and this kernel does not say how".into(),
    }
}

/// Ranks that finished in good order while the rest still expect something of them.
pub fn left_early(
    job: &Job,
    step: &Step,
    standstill: &Standstill,
    graph: &WaitGraph,
) -> Option<Finding> {
    let has_left = |rank: &&Member| {
        !standstill.ranks.contains_key(&rank.id)
            && rank.process.record.communicates
            && graph.may_wait_for(rank.id)
    };
    let left: Vec<_> = job.members(step).iter().filter(has_left).collect();
    let since = left.iter().filter_map(|rank| Some(rank.exit()?.0)).min()?;
    let mut finding = Finding::blaming(job, Rule::RankDied, since, left.iter().map(|rank| rank.id));
    finding.summary = format!(
        "{} exited with status 0 while the rest still wait",
        job.placed(finding.ranks.iter().copied())
    );
    finding.evidence = standstill.evidence(job, standstill.ranks.keys().copied());
    finding.fix =
        "this is the program or its library, not the fabric: find why it took a way out that its peers did not"
            .into();
    Some(finding)
}

pub fn silent_nodes(job: &Job, step: &Step, stalls: &[Stall]) -> Option<Finding> {
    let silent: BTreeMap<_, _> = job
        .members(step)
        .iter()
        .filter_map(|rank| Some((rank.id, silence(job, rank)?)))
        .collect();
    let ranks: BTreeSet<_> = silent.keys().copied().collect();
    let since = ranks
        .iter()
        .map(|&rank| job[rank].node.last_heard())
        .min()?;
    let (waiting, stalls) = (waiting(job, step, since), stalls_toward(stalls, &ranks));
    // If the rest go on, only the agent or its file system is gone. If they hung before, the silence is not why.
    let began_then = |rank: &Member| {
        rank.process
            .spells
            .last()
            .is_some_and(|spell| rank.node.time(spell.quiet.since).0.abs_diff(since.0) <= 10_000)
    };
    let has_failed = |rank: &Member| abnormal_end(rank).is_some_and(|(at, _)| at > since);
    let missed = waiting.iter().any(|&rank| began_then(&job[rank]))
        || !stalls.is_empty()
        || job.members(step).iter().any(has_failed);
    if !missed
        || job.succeeded()
        || standstill::ending(job, step).is_some_and(|ending| ending <= since + TIE * 3)
    {
        return None;
    }
    let mut finding = Finding::blaming(job, Rule::RankDied, since, ranks.iter().copied());
    let hosts = finding.host_list();
    finding.summary = format!("{hosts} went silent, with {}", job.rank_list(ranks));
    let longest = silent.into_values().max().unwrap_or_default();
    finding.evidence.push(format!(
        "its log stops with no rank's end in it, and the other nodes have written on for {}",
        text::duration(longest)
    ));
    finding.evidence.extend(consequences(job, waiting, &stalls));
    finding.fix = format!(
        "check whether it has crashed, lost power or lost its networks: scontrol show node {}",
        finding.host_argument()
    );
    Some(finding)
}

#[cfg(test)]
#[path = "tests/rank_died.rs"]
mod tests;
